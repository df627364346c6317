"""From responses to what lm-eval's filters and process_results make of them.

lm-eval scores even an empty text, so what a row earned by replies that were no answers is taken away.
"""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import numpy as np
from lm_eval.api import metrics
from lm_eval.api.instance import Instance

from evalrun.core.errors import EvalrunError, InvalidRow
from evalrun.evaluators.lm_eval import figures, requests, state
from evalrun.evaluators.lm_eval.figures import Aggregation, Items
from evalrun.statistics.aggregates import CORPUS, MEAN, RATIO
from evalrun.tasks.protocol import AnsweredRow, Grade, MetricInfo
from evalrun.tasks.rows.row import Row

Filtered = dict[str, list[Any]]
"""By the filter's name, one result for each of a row's instances."""
Prefiltered = dict[tuple[str, ...], Filtered]
"""From filtering all rows at once. By the replies' texts, since a row may be graded again without some."""
UNPARSED = "[invalid]"
"""What lm-eval's filters leave of a reply in which they find no answer."""
_OF_TEXTS = (metrics.bleu, metrics.chrf, metrics.chrfpp, metrics.ter)
_OF_LABELS = (metrics.f1_score, metrics.matthews_corrcoef)
_NUMBERS = (Real, np.bool_)


class _UnknownGreedy:
    def __bool__(self) -> NoReturn:
        message = "the task asks whether the model would have written the answer, and the endpoint gives no"
        raise InvalidRow("ll_unavailable", f"{message} top log-probabilities")

    __int__ = __float__ = __bool__


def doc_of(row: Row) -> Any:
    return json.loads(row.keys["doc"]) if "doc" in row.keys else row.columns


def settle_endings(task: Any, answered: AnsweredRow) -> None:
    """lm-eval defines a reply as at most so many tokens, so one that used them all has ended."""
    if answered.replies:
        limits = answered.row.keys.get("limits")  # a plan of version 0.2.0 has none
        limits = limits or [requests.sampling(task.config.generation_kwargs or {})["max_tokens"]] * len(
            answered.replies
        )
        answered.replies = [
            reply.within(limit) for reply, limit in zip(answered.replies, limits, strict=True)
        ]


def texts_of(answered: AnsweredRow, thinking_tokens: int | None) -> tuple[str, ...]:
    """Thinking that had a budget of its own is left out. Otherwise lm-eval sees all that was written."""
    budget, spare = answered.row.keys.get("budgets", (thinking_tokens, 0))
    return tuple(
        r.answer and (r.answer if budget or (spare and r.thinking) else r.text) for r in answered.replies
    )


def instances_of(task: Any, answered: AnsweredRow, replies: Sequence[str]) -> list[Any]:
    row, instances, texts = answered.row, [], iter(replies)
    likelihoods = iter(answered.likelihoods.get(requests.LIKELIHOODS, ()))
    # For every choice task lm-eval reads is_greedy, and uses it only for exact_match.
    is_unused = task.OUTPUT_TYPE == "multiple_choice" and "exact_match" not in task.aggregation()
    unknown = False if is_unused and not task.config.process_results else _UnknownGreedy()
    doc, repeats = doc_of(row), row.keys["repeats"]
    for number, kind in enumerate(row.keys["instances"]):
        responses: list[Any] = [0.0] * repeats
        if kind == "generate_until":
            responses = [next(texts) for _ in range(repeats)]
        elif kind != requests.EMPTY_TEXT:
            each = next(likelihoods)
            pair = each.logprob, unknown if each.is_greedy is None else each.is_greedy
            responses = [pair if kind == "loglikelihood" else each.logprob] * repeats
        instances.append(Instance(kind, doc, (), number, resps=responses))
    return instances


def filtered(task: Any, rows: Sequence[Sequence[Any]]) -> list[Filtered]:
    """All of a task's rows at once, as in lm-eval: some filters take long to start."""
    task._instances = [instance for row in rows for instance in row]
    try:
        task.apply_filters()
    finally:
        task._instances = None
    return [
        {name: [each.filtered_resps[name] for each in row] for name in row[0].filtered_resps} for row in rows
    ]


def items_of(task: Any, doc: Any, results: Filtered) -> dict[str, Any]:
    return {
        figures.our_name(metric, name): item
        for name, of_filter in results.items()
        for metric, item in task.process_results(doc, of_filter).items()
    }


class Earned(NamedTuple):
    filtered: Filtered | None
    items: dict[str, Any]
    unparsed: set[str]
    """The metrics that found no answer."""


def earned(task: Any, answered: AnsweredRow, texts: tuple[str, ...], metrics: Sequence[MetricInfo]) -> Earned:
    """A row's items, without what its failed replies earned. Such a reply's text is empty."""
    doc, lower = doc_of(answered.row), {each.name: each.lower_is_better for each in metrics}
    if texts and not any(texts):
        try:
            results = _filtered(task, answered, texts)
            items = items_of(task, doc, results)
        except EvalrunError:
            raise
        except Exception:  # the row must not drop out because a task's code cannot take an empty text
            results, items = None, _zeros(task, list(lower))
        if not answered.likelihoods:
            items = {name: _worst(task, name, item, lower) for name, item in items.items()}
        return Earned(results, items, set(items))
    results, items, unparsed = _filtered(task, answered, texts), {}, set[str]()
    blank = None if all(texts) else _filtered(task, answered, ("",) * len(texts))
    for name, result in results.items():
        found = items_of(task, doc, {name: result})
        if blank and _shows_blank(result, blank[name]):
            for metric, item in items_of(task, doc, {name: blank[name]}).items():
                if metric in found and _worst(task, metric, item, lower) is not item:
                    found[metric] = _worst(task, metric, found[metric], lower)
        if _is_unparsed(result):
            unparsed.update(found)
            for metric, item in found.items():
                with suppress(InvalidRow):  # the task has its own score for it
                    found[metric] = _worst(task, metric, item, lower)
        items |= found
    return Earned(results, items, unparsed)


def _filtered(task: Any, answered: AnsweredRow[Prefiltered], texts: tuple[str, ...]) -> Filtered:
    ahead = answered.payload and answered.payload.get(texts)
    return ahead or filtered(task, [instances_of(task, answered, texts)])[0]


def _zeros(task: Any, planned: Sequence[str]) -> dict[str, Any]:
    declared = [figures.our_name(m, each.name) for each in task._filters for m in task.aggregation()]
    names = [name for name in declared if name in planned]
    kinds = [figures.row_wise(figures.aggregation_of(task, name)) for name in names]
    if not names or not all(kind and kind.aggregate is MEAN for kind in kinds):
        raise InvalidRow("empty_prediction", "the reply holds no answer, and the task cannot score that")
    return dict.fromkeys(names, 0.0)


def _worst(task: Any, name: str, item: Any, lower: dict[str, bool]) -> Any:
    """A metric that the evaluator leaves out must not cost the row."""
    try:
        return _worst_item(name, item, figures.aggregation_of(task, name), lower.get(name, False))
    except InvalidRow:
        if name in lower:
            raise
        return item


def grade(task: Any, metric: MetricInfo, items: Items) -> Grade:
    nothing = Grade(None, statistics=(0.0,) * len(metric.aggregate.fields))
    if metric.name not in items:
        return nothing
    item, kind = items[metric.name], figures.row_wise(figures.aggregation_of(task, metric.name))
    numbers = kind.statistics(item) if kind else None
    if numbers and not all(map(math.isfinite, numbers)):
        raise InvalidRow("non_finite", f"the task gave {item} for {metric.name}")
    score = float(kind.aggregate.of(np.array(numbers))) if kind and numbers else math.nan
    shown = score if math.isfinite(score) else None
    if metric.aggregate is CORPUS:
        return Grade(shown, statistics=(1.0,), details={"item": state.as_json(item)})
    if not kind or not numbers:
        return nothing
    return Grade(
        shown, statistics=(*numbers, 1.0) if (kind.aggregate, metric.aggregate) == (MEAN, RATIO) else numbers
    )


def prediction(task: Any, metric: str, results: Filtered | None, likelihoods: Sequence[float]) -> Any:
    """For the samples: the likeliest choice by its index, or what the metric's filter left of the reply."""
    if likelihoods:
        is_choice = task.OUTPUT_TYPE == "multiple_choice"
        choices = len(likelihoods) // (2 if "acc_mutual_info" in task.aggregation() else 1)
        return int(np.argmax(likelihoods[:choices])) if is_choice else None
    if results is None:
        return None
    first, *_ = results.get(metric.rpartition(",")[2]) or next(iter(results.values()))
    return state.strict(state.as_json(first))


def _leaves(result: Any) -> Iterator[Any]:
    if isinstance(result, list | tuple):
        for each in result:
            yield from _leaves(each)
    else:
        yield result


def _is_unparsed(result: Any) -> bool:
    return {isinstance(each, str) and each == UNPARSED for each in _leaves(result)} == {True}


def _shows_blank(result: Any, blank: Any) -> bool:
    """Whether a filter passed on some of what it makes of empty replies."""
    return not set(map(repr, _leaves(result))).isdisjoint(map(repr, _leaves(blank)))


def _worst_item(name: str, item: Any, aggregation: Aggregation, is_lower: bool) -> Any:
    """The item of a row that earns nothing. It is `item` itself if that earns nothing already."""
    if aggregation in _OF_TEXTS:
        reference, text = item[:2]
        return (reference, "" if isinstance(text, str) else [""]) if any(_leaves(text)) else item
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
