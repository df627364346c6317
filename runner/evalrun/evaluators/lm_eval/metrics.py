"""Which metrics a task has. lm-eval learns that only by scoring, so a row is scored on made-up responses."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from lm_eval.api import metrics
from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask

from evalrun.core.errors import EvalrunError, InvalidInput
from evalrun.evaluators.lm_eval import figures, grading, loader
from evalrun.evaluators.lm_eval.loader import Loaded
from evalrun.evaluators.lm_eval.state import PlannedMetric
from evalrun.statistics.aggregates import CORPUS, MEAN, RATIO, Aggregate
from evalrun.statistics.intervals import SHARE, Bounds

_MADE_UP = {"generate_until": "A", "loglikelihood": (-1.0, False), "loglikelihood_rolling": -1.0}
_SHARES = [
    metrics.acc_fn,
    metrics.acc_norm_fn,
    metrics.acc_bytes_fn,
    metrics.acc_mutual_info_fn,
    metrics.exact_match_fn,
]
_BY_AGGREGATION = {
    **dict.fromkeys((metrics.bleu, metrics.chrf, metrics.chrfpp), (0.0, 100.0)),
    metrics.f1_score: SHARE,
    metrics.matthews_corrcoef: (-1.0, 1.0),
    metrics.brier_score: (0.0, 2.0),
}


def tried(task: Any, doc: Any, kinds: Sequence[str], repeats: int) -> list[str]:
    """This also makes the task import and fetch what its scoring needs, before the model has run."""
    doc = copy.deepcopy(doc)
    row = [Instance(k, doc, (), n, resps=[_MADE_UP.get(k, 0.0)] * repeats) for n, k in enumerate(kinds)]
    declared = [
        figures.our_name(metric, each.name) for each in task._filters for metric in task.aggregation()
    ]
    items: dict[str, Any] = {}
    try:
        items = grading.items_of(task, doc, grading.filtered(task, [row])[0])
        for name, item in items.items():
            if (aggregation := figures.aggregation_of(task, name)).__module__ != metrics.__name__:
                aggregation([item])
    except Exception as error:  # any other may be the made-up responses' fault
        if isinstance(error, EvalrunError | ImportError) or loader.missing_package(error):
            raise
    names = [name for name in declared if name in items or not (items and _is_regular(task))]
    return list(dict.fromkeys([*names, *items]))


def _is_regular(task: Any) -> bool:
    """lm-eval's own scoring gives every row the same metrics."""
    return type(task).process_results is ConfigurableTask.process_results and not task.config.process_results


def planned(
    loaded: Loaded, by_task: Mapping[str, Sequence[str]], wanted: Sequence[str]
) -> list[PlannedMetric]:
    """Those that the whole has come first, since the first gives a row its score."""
    known = list(dict.fromkeys(name for names in by_task.values() for name in names))
    known.sort(key=lambda name: loaded.weighting(loaded.name, name) is None)
    chosen = list(dict.fromkeys(name.removesuffix(",none") for name in wanted)) or known
    if (unknown := [name for name in chosen if name not in known]) or not known:
        problem = f"has no metric {unknown[0]}; it has {'; '.join(known)}" if known else "has no metric"
        raise InvalidInput(f"{loaded.name} {problem}.", "InvalidSpec")
    found = []
    for name in chosen:
        tasks = [loaded.tasks[task] for task, names in by_task.items() if name in names]
        higher = tasks[0].higher_is_better()
        is_lower = higher.get(name, higher.get(name.rpartition(",")[0])) is False
        aggregate = _aggregate(loaded, tasks, name)
        bounds, *others = {_bounds(task, name) for task in tasks}
        found.append(
            PlannedMetric(
                name=name,
                aggregate=aggregate.name,
                lower_is_better=is_lower,
                bounds=None if others else bounds,
            )
        )
    return found


def _bounds(task: Any, name: str) -> Bounds:
    """A name alone says nothing: a team's own acc may be in percent."""
    aggregation, metric = figures.aggregation_of(task, name), name.partition(",")[0]
    if aggregation in _BY_AGGREGATION:
        return _BY_AGGREGATION[aggregation]
    if not figures.row_wise(aggregation):
        return None
    scorer = task._metric_fn_list.get(metric) if _is_regular(task) else task.config.process_results
    is_ifeval = getattr(scorer, "__module__", "").endswith("ifeval.utils") and metric.endswith("_acc")
    return SHARE if scorer in _SHARES or is_ifeval or metric.startswith("pass@") else None


def _aggregate(loaded: Loaded, tasks: Sequence[Any], name: str) -> Aggregate:
    """One by which the rows of any task or group add up to lm-eval's figure for it, or else CORPUS."""
    aggregations = {figures.aggregation_of(task, name) for task in tasks}
    first, *others = {kind.aggregate if (kind := figures.row_wise(each)) else CORPUS for each in aggregations}
    weightings = {figures.is_weighted(group, name) for group in loaded.groups.values()} - {None}
    if others or False in weightings or (weightings and aggregations != {metrics.mean}):
        return CORPUS
    is_everywhere = len(tasks) == len(loaded.tasks) and all(map(_is_regular, tasks))
    return RATIO if first is MEAN and not (is_everywhere and aggregations == {metrics.mean}) else first
