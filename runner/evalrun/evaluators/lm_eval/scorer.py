"""In score: the task again, made from what the plan keeps, and the figures of its tasks and groups."""

import json
import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from evalrun.core.errors import EvalrunError, InvalidRow
from evalrun.core.warnings import warn
from evalrun.evaluators.lm_eval import figures, grading, loader, requests
from evalrun.evaluators.lm_eval.figures import Figure, Items, Part
from evalrun.evaluators.lm_eval.loader import Loaded
from evalrun.evaluators.lm_eval.runtime import TASKS, Programs, Runtime
from evalrun.results import formatting
from evalrun.results.comparison import pair_rows
from evalrun.statistics.intervals import Bounds
from evalrun.statistics.paired import Difference
from evalrun.tasks.protocol import AnsweredRow, Grade, MetricInfo, Samples
from evalrun_api.evaluator import Evaluator
from evalrun_api.gate import Gate
from evalrun_api.summary import Estimate, EvaluatorResult

_REMARKED = "lm_eval_warning"
Rows = Mapping[str, Sequence[tuple[str | None, Items]]]
"""By the task, each row's cluster and items."""


class RowItems(NamedTuple):
    """What lm-eval's aggregations need of a row."""

    task: str
    place: str
    cluster: str | None
    pickled: bytes
    """The items may be of the task's own classes, which exist only within `Runtime.entered`."""


@dataclass(frozen=True)
class Harness:
    """lm-eval with an evaluator's tasks loaded."""

    evaluator: Evaluator
    runtime: Runtime
    loaded: Loaded

    def filtered(self, rows: Iterable[AnsweredRow]) -> Iterator[AnsweredRow]:
        for name, found in groupby(rows, lambda answered: answered.row.keys["task"]):
            of_task = list(found)
            task, valid = self.loaded.tasks[name], [each for each in of_task if not each.row.error]
            with self.runtime.entered():
                for each in valid:
                    grading.settle_endings(task, each)
                self._filter_ahead(task, valid)
            self._pass_remarks_on()
            yield from of_task

    def _filter_ahead(self, task: Any, rows: Sequence[AnsweredRow[grading.Prefiltered]]) -> None:
        """After an error, by halves. A row that causes one meets it again when it is graded."""
        asked = [(each, self._texts(each)) for each in rows]
        try:
            found = (
                grading.filtered(task, [grading.instances_of(task, *each) for each in asked]) if rows else []
            )
        except (Exception, SystemExit) as error:
            _raise_if_fatal(error)
            if len(rows) > 1:
                self._filter_ahead(task, rows[: len(rows) // 2])
                self._filter_ahead(task, rows[len(rows) // 2 :])
            return
        for (answered, texts), filtered in zip(asked, found, strict=True):
            answered.payload = {texts: filtered}

    def _texts(self, answered: AnsweredRow) -> tuple[str, ...]:
        return grading.texts_of(answered, self.evaluator.generation.thinking_tokens)

    def grade(self, answered: AnsweredRow, metrics: Sequence[MetricInfo]) -> list[Grade]:
        row, programs = answered.row, self.runtime.programs
        task = self.loaded.tasks[row.keys["task"]]
        programs.are_run, programs.timeouts = True, 0
        try:
            with self.runtime.entered():
                filtered, items, unparsed = grading.earned(task, answered, self._texts(answered), metrics)
                raw = RowItems(row.keys["task"], row.place, row.cluster, pickle.dumps(items))
            first, *others = (
                replace(grading.grade(task, metric, items), unparsed=metric.name in unparsed)
                for metric in metrics
            )
        except InvalidRow:
            raise
        except (Exception, SystemExit) as error:  # the stage finds out whether a reply or the row is to blame
            _raise_if_fatal(error)
            raise RuntimeError(f"lm-eval could not score it: {loader.described(error)}") from error
        finally:
            programs.are_run = False
            remarks = self.runtime.remarks.taken()
        likelihoods = [each.logprob for each in answered.likelihoods.get(requests.LIKELIHOODS, ())]
        happened = {
            "prompt_cut": answered.is_prompt_cut,
            "code_timeout": programs.timeouts,
            _REMARKED: remarks,
        }
        details = {"loglikelihoods": likelihoods, "warnings": remarks}
        first = replace(
            first,
            pred=grading.prediction(task, metrics[0].name, filtered, likelihoods),
            details=(first.details or {}) | {name: value for name, value in details.items() if value},
            notes=tuple(note for note, count in happened.items() if count),
            raw=raw,
        )
        return [first, *others]

    def completed(
        self, result: EvaluatorResult, events: Counter[RowItems], metrics: Sequence[MetricInfo]
    ) -> EvaluatorResult:
        with loader.explained(self.loaded.name), self.runtime.entered():
            rows = by_task((row.task, row.cluster, pickle.loads(row.pickled)) for row in events)
            # A metric that only some rows have may have escaped prepare.
            seen = [] if self.evaluator.metrics else [n for each in rows.values() for _, r in each for n in r]
            bounds = {each.name: each.bounds for each in metrics}
            bounds |= dict.fromkeys(name for name in seen if name not in bounds)
            done = completed(self.loaded, result, rows, bounds)
        self._pass_remarks_on()
        if count := result.notes.get(_REMARKED):
            warn(f"lm-eval warned as it scored {count} of {result.rows} rows. Their details say of what.")
        return done

    def difference(
        self, gate: Gate, before: Samples, after: Samples, metrics: Sequence[MetricInfo]
    ) -> Difference:
        bounds = next((each.bounds for each in metrics if each.name == gate.metric), None)
        with loader.explained(self.loaded.name), self.runtime.entered():
            node = gate.group or self.loaded.name
            return difference(self.loaded, node, gate.metric, before, after, bounds)

    def _pass_remarks_on(self) -> None:
        for text in self.runtime.remarks.taken():
            warn(f"lm-eval says: {text}")


def _raise_if_fatal(error: BaseException) -> None:
    if isinstance(error, EvalrunError) or loader.is_termination(error):
        raise error


def harness(evaluator: Evaluator, scratch: Path, first_docs: str) -> Harness:
    """`scratch` holds the plan's files."""
    return _harness(evaluator.model_dump_json(), scratch, first_docs)


@lru_cache(maxsize=1)
def _harness(fields: str, scratch: Path, first_docs: str) -> Harness:
    evaluator = Evaluator.model_validate_json(fields)
    settings = evaluator.lm_eval
    assert settings
    folder = scratch / TASKS if settings.include_path else None
    runtime = Runtime(Programs(evaluator.code_execution), scratch, folder)
    with loader.explained(settings.task), runtime.entered():
        tasks = loader.manager(folder, settings.metadata)
        loader.check_name(tasks, settings.task, folder)
        loaded = loader.without_data(tasks, settings.task, json.loads(first_docs))
    runtime.remarks.taken()  # prepare heard the same
    return Harness(evaluator, runtime, loaded)


def _figures(loaded: Loaded, rows: Rows, bounds: Mapping[str, Bounds]) -> Callable[[str, str], Figure | None]:
    @cache
    def part(task: str, metric: str) -> Part:
        of_task = rows.get(task, ())
        size = max(Counter(name for _, row in of_task for name in row).values(), default=0)
        items = [row[metric] for _, row in of_task if metric in row]
        clusters = [cluster for cluster, row in of_task if cluster and metric in row]
        return Part(figures.aggregation_of(loaded.tasks[task], metric), items, size, clusters)

    def figure(node: str, metric: str) -> Figure | None:
        if (is_weighted := loaded.weighting(node, metric)) is None:
            return None
        parts = [each for task in loaded.tasks_under(node) if (each := part(task, metric)).items]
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
    warnings = list(result.warnings)
    if bare:
        why = f"too few rows, or an unknown range. For a figure that is no sum over rows, {figures.NEEDS}"
        warnings.append(f"No interval for {formatting.listed(bare)}: {why}.")
    return result.model_copy(
        update={"metrics": overall, "groups": groups or None, "macro": None, "warnings": warnings}
    )


def difference(
    loaded: Loaded, node: str, metric: str, before: Samples, after: Samples, bounds: Bounds
) -> Difference:
    """On the rows that both have."""
    tasks = set(loaded.tasks_under(node))
    first, second = (
        [row for row in _stored_items(loaded, metric, each) if row.task in tasks] for each in (before, after)
    )
    places = pair_rows([row.id for row in first], [row.id for row in second]).tolist()
    # The bootstrap draws by position, and its interval must not depend on the files' order.
    pairs = sorted(((first[i], second[j]) for i, j in places), key=lambda pair: (pair[1].task, pair[1].id))

    def figure(side: int) -> Figure | None:
        rows = by_task((p[1].task, p[1].cluster, {metric: json.loads(p[side].item)}) for p in pairs)
        return _figures(loaded, rows, {metric: bounds})(node, metric)

    old, new = figure(0), figure(1)
    if not old or not new:
        return Difference(pairs=0)
    return new.minus(old, changed=len({b.cluster or n for n, (a, b) in enumerate(pairs) if a.item != b.item}))


class _StoredItem(NamedTuple):
    task: str
    id: str
    cluster: str | None
    item: str
    """As JSON."""


def _stored_items(loaded: Loaded, metric: str, samples: Samples) -> Iterator[_StoredItem]:
    for sample in samples:
        if item := sample["details"].get(metric, {}).get("item"):
            yield _StoredItem(sample.get("group") or loaded.name, sample["id"], sample.get("cluster"), item)


def by_task(rows: Iterable[tuple[str, str | None, Items]]) -> Rows:
    gathered = defaultdict(list)
    for task, cluster, items in rows:
        gathered[task].append((cluster, items))
    return gathered
