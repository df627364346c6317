"""A user's function as a metric. One that a Python call passes runs in the caller's own process."""

import inspect
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

from pydantic import Field

from evalrun.core import code_identity
from evalrun.core.errors import InvalidInput
from evalrun_api.evaluator import Evaluator

Call = Callable[[str, dict[str, Any]], Any]
"""With the answer and the row."""
# For the answer and for the row. The later pair counts only where the earlier says nothing.
_NAMES = (
    ({"answer", "reply"}, {"row"}),
    ({"response", "prediction", "pred", "completion", "output"}, {"doc", "example", "record", "sample"}),
)
_KNOWN = _NAMES[0][0] | _NAMES[0][1]


@dataclass(frozen=True)
class MetricFunction:
    function: Callable[..., Any] | None
    call: Call | None
    """Both None in a scoring process, which gets the grades with the rows."""
    lower_is_better: bool
    bounds: tuple[float, float] | None
    code: str = ""
    """Its fingerprint, where that had to be taken before it ran in this process."""
    made_at: int = field(default_factory=time.time_ns)

    @classmethod
    def of(cls, name: str, function: Callable[..., Any], *, is_row_first: bool) -> Self:
        """`is_row_first` is the order of the arguments where their names say nothing."""
        lower_is_better = bool(getattr(function, "lower_is_better", False))
        return cls(function, _bound(name, function, is_row_first), lower_is_better, _bounds(name, function))

    @property
    def packages(self) -> list[str]:
        return code_identity.package_of(self.function)

    def fingerprinted(self) -> Self:
        return replace(self, code=self.code or code_identity.of(self.function, self.packages))

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        """A closure cannot be pickled, and one that uses torch cannot run in a forked process."""
        return type(self), (None, None, self.lower_is_better, self.bounds, self.code)


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # some functions written in C have none
        return None


def _bound(name: str, function: Callable[..., Any], is_row_first: bool) -> Call:
    signature = _signature(function) or inspect.signature(lambda *_: None)
    taken = _filled(signature)
    order = [1, 0] if _says_row_first(taken, is_row_first) else [0, 1]
    positions: list[int] = []
    keywords: dict[str, int] = {}
    # By position where that does it, since a decorator may pass on nothing else.
    if taken == list(signature.parameters)[: len(taken)] and _fits(signature, 2, {}):
        positions = order
    else:
        keywords = dict(zip(taken, order, strict=False))
        if not _fits(signature, 0, keywords) or (len(taken) < 2 and _KNOWN.isdisjoint(taken)):
            raise InvalidInput(
                f"The metric {name} takes {signature}, and must take (answer, row).", "InvalidSpec"
            )

    def call(*values: Any) -> Any:
        return function(
            *(values[at] for at in positions), **{key: values[at] for key, at in keywords.items()}
        )

    return call


def _filled(signature: inspect.Signature) -> list[str]:
    """Two parameters: those that it requires, then those that are named for the answer or the row."""
    ranks = {
        name: (each.default is not each.empty, name not in _KNOWN)
        for name, each in signature.parameters.items()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }
    chosen = sorted(ranks, key=ranks.__getitem__)[:2]
    return [name for name in ranks if name in chosen]


def _fits(signature: inspect.Signature, positions: int, keywords: Mapping[str, Any]) -> bool:
    try:
        signature.bind(*range(positions), **keywords)
    except TypeError:
        return False
    return True


def _says_row_first(names: list[str], otherwise: bool) -> bool:
    first, second, *_ = *(name.strip("_") for name in names), "", ""
    for answers, rows in _NAMES:
        if votes := (first in rows) + (second in answers) - (first in answers) - (second in rows):
            return votes > 0
    return otherwise


def _bounds(name: str, function: Callable[..., Any]) -> tuple[float, float] | None:
    match getattr(function, "bounds", None):
        case None:
            signature = _signature(function)
            return (0.0, 1.0) if signature and signature.return_annotation in (bool, "bool") else None
        case [Real() as low, Real() as high] if -math.inf < float(low) < float(high) < math.inf:
            return float(low), float(high)
        case other:
            message = f"The metric {name} has the bounds {other!r:.60}. Give its least and its most: (1, 5)."
            raise InvalidInput(message, "InvalidSpec")


class EvaluatorWithFunctions(Evaluator):
    functions: dict[str, Any] = Field(exclude=True)


def attached(evaluator: Evaluator, functions: Mapping[str, MetricFunction]) -> Evaluator:
    """`metrics` already holds their names."""
    if not functions:
        return evaluator
    fields: dict[str, Any] = dict(evaluator) | {"functions": dict(functions)}
    return EvaluatorWithFunctions.model_construct(evaluator.model_fields_set, **fields)


def of(evaluator: Evaluator) -> Mapping[str, MetricFunction]:
    return evaluator.functions if isinstance(evaluator, EvaluatorWithFunctions) else {}


@contextmanager
def running(evaluators: Iterable[Evaluator]) -> Iterator[None]:
    """What a metric puts in its own cache during one call does not make it another in the next."""
    with ExitStack() as stack:
        for each in (function for evaluator in evaluators for function in of(evaluator).values()):
            stack.enter_context(code_identity.running(each.function, each.packages))
        yield
