"""Taking away what a row earned by replies that were no answers. lm-eval itself scores an empty text."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from lm_eval.api import metrics

from evalrun.core.errors import InvalidRow
from evalrun.evaluators.lm_eval.figures import Aggregation

UNPARSED = "[invalid]"
"""What lm-eval's filters leave of a reply in which they find no answer."""
_OF_TEXTS = (metrics.bleu, metrics.chrf, metrics.chrfpp, metrics.ter)
_OF_LABELS = (metrics.f1_score, metrics.matthews_corrcoef)
_NUMBERS = (Real, np.bool_)


def leaves(result: Any) -> Iterator[Any]:
    if isinstance(result, list | tuple):
        for each in result:
            yield from leaves(each)
    else:
        yield result


def is_unparsed(result: Any) -> bool:
    return {isinstance(each, str) and each == UNPARSED for each in leaves(result)} == {True}


def shows_blank(result: Any, blank: Any) -> bool:
    """Whether a filter passed on some of what it makes of empty replies."""
    return not set(map(repr, leaves(result))).isdisjoint(map(repr, leaves(blank)))


def worst(name: str, item: Any, aggregation: Aggregation, is_lower: bool) -> Any:
    """The item of a row that earns nothing. It is `item` itself if that earns nothing already."""
    if aggregation in _OF_TEXTS:
        reference, text = item[:2]
        return (reference, "" if isinstance(text, str) else [""]) if any(leaves(text)) else item
    if aggregation in _OF_LABELS and all(isinstance(each, _NUMBERS) for each in item):
        return (item[0], int(item[0] != 1)) if item[0] == item[1] else item
    if not is_lower:
        if isinstance(item, _NUMBERS):
            return 0.0 if float(item) > 0 else item
        if isinstance(item, list) and all(isinstance(each, bool | np.bool_) for each in item):
            return [False] * len(item) if any(item) else item
        if not _earns(item, aggregation):
            return item
    raise InvalidRow("empty_prediction", f"the reply holds no answer, and {name} has no worst score")


def _earns(item: Any, aggregation: Aggregation) -> bool:
    try:
        return bool(aggregation([item]) > 0)
    except Exception:  # it needs more rows than one, so a row alone earns nothing
        return False
