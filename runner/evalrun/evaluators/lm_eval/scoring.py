"""In score: the task again, made from what the plan keeps. Each process makes it once."""

import json
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

from evalrun.core.errors import EvalrunError, InvalidRow
from evalrun.core.warnings import warn
from evalrun.evaluators.lm_eval import asking, failures, grading, loading, pinning, results
from evalrun.evaluators.lm_eval.loading import Loaded
from evalrun.evaluators.lm_eval.programs import Programs
from evalrun.evaluators.lm_eval.surroundings import Surroundings
from evalrun.statistics.paired import Difference
from evalrun.tasks.protocol import AnsweredRow, Grade, MetricInfo, Samples
from evalrun_api.evaluator import Evaluator
from evalrun_api.gate import Gate
from evalrun_api.summary import EvaluatorResult

_REMARKED = "lm_eval_warning"


@dataclass(frozen=True)
class Scorer:
    evaluator: Evaluator
    around: Surroundings
    loaded: Loaded

    def filtered(self, rows: Iterable[AnsweredRow]) -> Iterator[AnsweredRow]:
        for name, found in groupby(rows, lambda answered: answered.row.keys["task"]):
            of_task = list(found)
            task, valid = self.loaded.tasks[name], [each for each in of_task if not each.row.error]
            with self.around.entered():
                for each in valid:
                    grading.settle_endings(task, each)
                self._filter_ahead(task, valid)
            self._pass_remarks_on()
            yield from of_task

    def _filter_ahead(self, task: Any, rows: Sequence[AnsweredRow]) -> None:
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
            answered.row.keys["filtered"] = {hash(texts): filtered}

    def _texts(self, answered: AnsweredRow) -> tuple[str, ...]:
        return grading.texts_of(answered, self.evaluator.generation.thinking_tokens)

    def grade(self, answered: AnsweredRow, metrics: Sequence[MetricInfo]) -> list[Grade]:
        row, programs = answered.row, self.around.programs
        task = self.loaded.tasks[row.keys["task"]]
        programs.are_run, programs.timeouts = True, 0
        try:
            with self.around.entered():
                filtered, items, unparsed = grading.earned(task, answered, self._texts(answered), metrics)
                row.keys["items"] = pickle.dumps(items)
            first, *others = (
                replace(grading.grade(task, metric, items), unparsed=metric.name in unparsed)
                for metric in metrics
            )
        except InvalidRow:
            raise
        except (Exception, SystemExit) as error:  # the stage finds out whether a reply or the row is to blame
            _raise_if_fatal(error)
            raise RuntimeError(f"lm-eval could not score it: {failures.described(error)}") from error
        finally:
            programs.are_run = False
            remarks = self.around.remarks.taken()
        likelihoods = [each.logprob for each in answered.likelihoods.get(asking.LIKELIHOODS, ())]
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
        )
        return [first, *others]

    def completed(
        self, result: EvaluatorResult, events: Counter[Any], metrics: Sequence[MetricInfo]
    ) -> EvaluatorResult:
        with failures.explained(self.loaded.name), self.around.entered():
            rows = results.by_task((task, cluster, pickle.loads(items)) for task, _, cluster, items in events)
            # A metric that only some rows have may have escaped prepare.
            seen = [] if self.evaluator.metrics else [n for each in rows.values() for _, r in each for n in r]
            bounds = {each.name: each.bounds for each in metrics}
            bounds |= dict.fromkeys(name for name in seen if name not in bounds)
            done = results.completed(self.loaded, result, rows, bounds)
        self._pass_remarks_on()
        if count := result.notes.get(_REMARKED):
            warn(f"lm-eval warned as it scored {count} of {result.rows} rows. Their details say of what.")
        return done

    def difference(
        self, gate: Gate, before: Samples, after: Samples, metrics: Sequence[MetricInfo]
    ) -> Difference:
        bounds = next((each.bounds for each in metrics if each.name == gate.metric), None)
        with failures.explained(self.loaded.name), self.around.entered():
            node = gate.group or self.loaded.name
            return results.difference(self.loaded, node, gate.metric, before, after, bounds)

    def _pass_remarks_on(self) -> None:
        for text in self.around.remarks.taken():
            warn(f"lm-eval says: {text}")


def _raise_if_fatal(error: BaseException) -> None:
    if isinstance(error, EvalrunError) or failures.is_termination(error):
        raise error


def scorer(evaluator: Evaluator, scratch: Path, first_docs: str) -> Scorer:
    """`scratch` holds the plan's files."""
    return _scorer(evaluator.model_dump_json(), scratch, first_docs)


@lru_cache(maxsize=1)
def _scorer(fields: str, scratch: Path, first_docs: str) -> Scorer:
    evaluator = Evaluator.model_validate_json(fields)
    settings = evaluator.lm_eval
    assert settings
    folder = scratch / pinning.TASKS if settings.include_path else None
    around = Surroundings(Programs(evaluator.code_execution), scratch, folder)
    with failures.explained(settings.task), around.entered():
        tasks = loading.manager(folder, settings.metadata)
        loading.check_name(tasks, settings.task, folder)
        loaded = loading.without_data(tasks, settings.task, json.loads(first_docs))
    around.remarks.taken()  # prepare heard the same
    return Scorer(evaluator, around, loaded)
