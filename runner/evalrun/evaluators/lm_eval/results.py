"""An evaluator's figures: those of each task, of each group, and of the whole."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from evalrun.evaluators.lm_eval import bootstrap, figures
from evalrun.evaluators.lm_eval.figures import Figure, Items, Part
from evalrun.evaluators.lm_eval.loading import Loaded
from evalrun.results import formatting
from evalrun.statistics.intervals import Bounds
from evalrun.statistics.paired import Difference
from evalrun.tasks.protocol import Samples
from evalrun_api.summary import Estimate, EvaluatorResult

Rows = Mapping[str, Sequence[tuple[str | None, Items]]]
"""By the task, each row's cluster and items."""
_Key = tuple[str, str, int]
"""A row's task, its id, and which of the rows with that id it is."""


def tasks_under(loaded: Loaded, node: str) -> list[str]:
    if node in loaded.groups:
        return [task.task_name for task in loaded.groups[node].get_all_tasks()]
    return [node] if node in loaded.tasks else []


def weighting(loaded: Loaded, node: str, metric: str) -> bool | None:
    """None where lm-eval gives no figure: for a tag, or a metric that the group does not list."""
    if node in loaded.groups:
        return figures.is_weighted(loaded.groups[node], metric)
    return True if node in loaded.tasks else None


def _figures(loaded: Loaded, rows: Rows, bounds: Mapping[str, Bounds]) -> Callable[[str, str], Figure | None]:
    @cache
    def part(task: str, metric: str) -> Part:
        of_task = rows.get(task, ())
        size = max(Counter(name for _, row in of_task for name in row).values(), default=0)
        items = [row[metric] for _, row in of_task if metric in row]
        clusters = [cluster for cluster, row in of_task if cluster and metric in row]
        return Part(figures.aggregation_of(loaded.tasks[task], metric), items, size, clusters)

    def figure(node: str, metric: str) -> Figure | None:
        if (is_weighted := weighting(loaded, node, metric)) is None:
            return None
        parts = [each for task in tasks_under(loaded, node) if (each := part(task, metric)).items]
        return Figure(parts, is_weighted, bounds[metric]) if parts else None

    return figure


def completed(
    loaded: Loaded, result: EvaluatorResult, rows: Rows, metrics: Mapping[str, Bounds]
) -> EvaluatorResult:
    figure, bare = _figures(loaded, rows, metrics), list[str]()

    def estimates(node: str) -> dict[str, Estimate]:
        found = {name: each.estimate() for name in metrics if (each := figure(node, name))}
        place = "" if node == loaded.name else f" in {node}"
        bare.extend(name + place for name, e in found.items() if e.value is not None and e.low is None)
        return found

    overall = estimates(loaded.name)
    groups = {
        name: group.model_copy(update={"metrics": estimates(name)})
        for name, group in (result.groups or {}).items()
    }
    warnings = [text for text in result.warnings if not text.startswith("No interval for")]
    if bare:
        why = f"too few rows, or an unknown range. For a figure that is no sum over rows, {bootstrap.NEEDS}"
        warnings.append(f"No interval for {formatting.listed(bare)}: {why}.")
    return result.model_copy(
        update={"metrics": overall, "groups": groups or None, "macro": None, "warnings": warnings}
    )


def difference(
    loaded: Loaded, node: str, metric: str, before: Samples, after: Samples, bounds: Bounds
) -> Difference:
    """On the rows that both have. Each sample holds its item as JSON."""
    (first, _), (second, clusters) = (_items(loaded, metric, each) for each in (before, after))
    tasks = set(tasks_under(loaded, node))
    shared = sorted(key for key in first.keys() & second.keys() if key[0] in tasks)

    def figure(items: Mapping[_Key, str]) -> Figure | None:
        rows = by_task((key[0], clusters[key[1]], {metric: json.loads(items[key])}) for key in shared)
        return _figures(loaded, rows, {metric: bounds})(node, metric)

    old, new = figure(first), figure(second)
    if not old or not new:
        return Difference(pairs=0)
    return new.minus(
        old, changed=len({clusters[key[1]] or key for key in shared if first[key] != second[key]})
    )


def _items(loaded: Loaded, metric: str, samples: Samples) -> tuple[dict[_Key, str], dict[str, str | None]]:
    """Also each id's cluster."""
    found, clusters, seen = {}, {}, Counter[str]()
    for sample in samples:
        seen[sample["id"]] += 1
        clusters[sample["id"]] = sample.get("cluster")
        if item := sample["details"].get(metric, {}).get("item"):
            found[sample.get("group") or loaded.name, sample["id"], seen[sample["id"]]] = item
    return found, clusters


def by_task(rows: Iterable[tuple[str, str | None, Items]]) -> Rows:
    gathered = defaultdict(list)
    for task, cluster, items in rows:
        gathered[task].append((cluster, items))
    return gathered
