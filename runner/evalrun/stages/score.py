"""score: write each evaluator's samples, check the gates, and write the summary last."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from pebble import ProcessPool

from evalrun.core import gc_tuning, warnings
from evalrun.core.errors import RunFailed
from evalrun.engines.description import NOT_GREEDY
from evalrun.plan import format as plans
from evalrun.plan import origins, spending
from evalrun.plan.draft import about
from evalrun.plan.execution import Execution, Reporter
from evalrun.results import digest, overall, reader, sinks
from evalrun.results.report import Misses, cards
from evalrun.results.sinks import FinishedRun
from evalrun.stages.early_stop import partial
from evalrun.stages.progress import Meter
from evalrun.stages.scoring import gate_checks, provenance
from evalrun.stages.scoring.answered_rows import answered_row, model_ledger
from evalrun.stages.scoring.judgments import Judgments
from evalrun.stages.scoring.ledger import gpu_time
from evalrun.stages.scoring.pool import ScoringPool, workers
from evalrun.stages.scoring.samples import RowScorer, Scored
from evalrun.stages.scoring.tally import Tally
from evalrun.tasks.protocol import AnsweredRow, Scorer
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Evaluator
from evalrun_api.summary import EvaluatorResult, Summary

_MOST_ROWS_IN_PROCESS = 5000


def run(execution: Execution, report: Reporter) -> Summary:
    storage, uri = execution.storage, execution.uri(reader.SUMMARY_FILE)
    if storage.exists(uri):
        summary = reader.load(storage, uri).summary
        sinks.SummaryFiles().write(FinishedRun(storage, execution.run_folder, summary, {}))
    else:
        with (
            warnings.collected() as warned,
            gc_tuning.seldom(),
            workers(on_first_use=bool(execution.in_memory)) as pool,
        ):
            summary, misses = _Stage(execution, report, pool).score()
        finished = FinishedRun(storage, execution.run_folder, summary, misses, execution.spec)
        summary = sinks.deliver(finished.warned(warned))
    report(digest.of(summary))
    return summary


class _Stage:
    def __init__(self, execution: Execution, report: Reporter, pool: ProcessPool) -> None:
        self._execution, self._pool, self._plan = execution, pool, (plan := plans.load(execution))
        self._ledger = ledger = model_ledger(execution, plan)
        self._stopped = stopped = partial.find(execution, plan, ledger)
        if stopped:
            ledger.forget_unasked()
        self._judgments = Judgments(execution, plan, ledger) if plan.judge and not stopped else None
        rows = stopped.row_count if stopped else sum(each.rows for each in plan.evaluators.values())
        self._meter = Meter(report, total=rows)

    def score(self) -> tuple[Summary, dict[str, Misses]]:
        execution, plan, stopped = self._execution, self._plan, self._stopped
        scorers, results, misses = list[Scorer](), dict[str, EvaluatorResult](), dict[str, Misses]()
        for evaluator in execution.spec.evaluators:
            if stopped and evaluator.label not in stopped.labels:
                continue
            with about(f"Evaluator {(label := evaluator.label)}"), warnings.collected(label) as warned:
                scorer, rows = self._reviewed(evaluator)
                result, misses[label] = self._evaluate(scorer, rows)
            every = dict.fromkeys([*plan.evaluators[label].warnings, *warned, *result.warnings])
            results[label] = result.model_copy(update={"warnings": list(every)})
            scorers.append(scorer)
        summary = self._summary(scorers, results)
        if stopped:
            return stopped.marked(summary), misses
        summary = overall.added(summary, execution.spec.evaluators)
        return summary.model_copy(update={"gates": gate_checks.check(execution, plan, summary)}), misses

    def _reviewed(self, evaluator: Evaluator) -> tuple[Scorer, Iterable[AnsweredRow]]:
        label = evaluator.label
        rows = (
            self._stopped.rows(label)
            if self._stopped
            else plans.read_rows(self._execution, self._plan, label)
        )
        answered = (answered_row(row, evaluator, self._ledger.response) for row in rows)
        scorer = plans.scorer_of(self._execution, self._plan, evaluator)
        return scorer.review(answered, self._judgments.verdict if self._judgments else None)

    def _evaluate(self, scorer: Scorer, rows: Iterable[AnsweredRow]) -> tuple[EvaluatorResult, Misses]:
        scorer.check_setup()
        execution, evaluator = self._execution, scorer.evaluator
        tally, uri = Tally(scorer), execution.uri("evaluators", evaluator.label, "samples.jsonl")
        described, misses, start = provenance.of_evaluator(self._plan, scorer), Misses(), 0
        with tempfile.NamedTemporaryFile() as samples:
            for line, (row, scored) in enumerate(self._graded(scorer, rows, samples), 1):
                tally.add(row, scored)
                if (outcome := cards.outcome(scored.score, not scored.error, described)) in cards.MISSES:
                    misses.add(line, start, row.keys.get("choices", []), cards.marks(outcome, scored.flags))
                start += scored.line_bytes
                self._meter.advance()
            samples.flush()
            execution.storage.write(uri, Path(samples.name))
            misses.draw(samples, described, len(execution.spec.evaluators))
        if tally.invalid.are_too_many(evaluator.max_invalid):
            message = f"{tally.invalid.describe(evaluator.max_invalid)}\nAll rows are in {uri}."
            raise RunFailed(message, "TooManyInvalidRows")
        return tally.result(uri, self._plan.evaluators[evaluator.label].notes), misses

    def _graded(
        self, scorer: Scorer, rows: Iterable[AnsweredRow], samples: IO[bytes]
    ) -> Iterator[tuple[Row, Scored]]:
        """Forking a process that holds a model takes longer than grading a few rows does."""
        count = self._plan.evaluators[scorer.evaluator.label].rows
        if self._execution.in_memory:
            if not scorer.needs_time_limit() and count <= _MOST_ROWS_IN_PROCESS:
                here = RowScorer(scorer)
                return ((answered.row, here.score(answered, samples)) for answered in rows)
            scorer.warm_up()  # once here, and not in each call's new workers
        return ScoringPool(self._pool, scorer, count).score(rows, samples)

    def _summary(self, scorers: list[Scorer], results: dict[str, EvaluatorResult]) -> Summary:
        execution, plan = self._execution, self._plan
        model, judge = self._ledger, self._judgments.ledger if self._judgments else None
        ledgers = [model, judge] if judge else [model]
        stored = {"model": model.spent()} | ({"judge": judge.spent()} if judge else {})
        cost, on_cost = spending.cost(execution, stored)
        is_drawn = any(NOT_GREEDY in warning for warning in model.warnings())
        return Summary(
            uri=execution.uri(reader.SUMMARY_FILE),
            provenance=provenance.of(execution, plan, scorers, model.effort(), is_drawn),
            requests=model.counts(),
            tokens=model.spent(),
            judge_requests=judge.counts() if judge else None,
            judge_tokens=stored.get("judge"),
            cost=cost,
            gpu_seconds=round(sum(each.gpu_seconds() for each in ledgers), 3),
            gpu_time=gpu_time(ledgers),
            evaluators=results,
            gates=[],
            warnings=[
                *plan.warnings,
                *origins.warnings(execution),
                *on_cost,
                *partial.warnings(execution, plan),
                *(warning for each in ledgers for warning in each.warnings()),
            ],
        )
