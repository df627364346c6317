"""score: write each evaluator's samples, check the gates, and write the summary last."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from pebble import ProcessPool

from evalrun.core import gc_tuning, warnings
from evalrun.core.errors import RunFailed
from evalrun.engines.description import NOT_GREEDY
from evalrun.plan import format as plans
from evalrun.plan import origins, spending
from evalrun.plan.draft import about
from evalrun.plan.execution import Execution, Reporter
from evalrun.plan.format import Plan
from evalrun.results import overall, reading, sinks
from evalrun.results.report import Misses, cards
from evalrun.results.sinks import FinishedRun
from evalrun.stages.early_stop import partial
from evalrun.stages.progress import Meter
from evalrun.stages.scoring import digest, gating, in_process, provenance
from evalrun.stages.scoring.answered_rows import answered_row, gather, model_ledger
from evalrun.stages.scoring.judging import Judging
from evalrun.stages.scoring.ledger import Ledger, gpu_time
from evalrun.stages.scoring.pool import ScoringPool, workers
from evalrun.stages.scoring.tally import Tally
from evalrun.tasks.protocol import AnsweredRow, Task
from evalrun_api.summary import EvaluatorResult, Summary


def run(execution: Execution, report: Reporter) -> Summary:
    storage, uri = execution.storage, execution.uri(reading.SUMMARY_FILE)
    if storage.exists(uri):
        summary = reading.load(storage, uri).summary
        sinks.SummaryFiles().write(FinishedRun(storage, execution.run_folder, summary, {}))
    else:
        with (
            warnings.collected() as warned,
            gc_tuning.seldom(),
            workers(on_first_use=bool(execution.in_memory)) as pool,
        ):
            summary, misses = _score(execution, report, pool)
        finished = FinishedRun(storage, execution.run_folder, summary, misses, execution.spec)
        summary = sinks.deliver(finished.warned(warned))
    report(digest.of(summary))
    return summary


def _score(execution: Execution, report: Reporter, pool: ProcessPool) -> tuple[Summary, dict[str, Misses]]:
    plan = plans.load(execution)
    ledger = model_ledger(execution, plan)
    if stopped := partial.find(execution, plan, ledger):
        ledger.forget_unasked()
    judging = Judging(execution, plan, ledger) if plan.judge and not stopped else None
    tasks = [plans.task_of(plan, each) for each in execution.spec.evaluators]
    tasks = [task for task in tasks if not stopped or task.evaluator.label in stopped.labels]
    meter = Meter(
        report, total=stopped.row_count if stopped else sum(e.rows for e in plan.evaluators.values())
    )
    results: dict[str, EvaluatorResult] = {}
    misses: dict[str, Misses] = {}
    for task in tasks:
        label = task.evaluator.label
        with about(f"Evaluator {label}"), warnings.collected(label) as warned:
            if stopped:
                rows: Iterable[AnsweredRow] = (
                    answered_row(row, task.evaluator, ledger.response) for row in stopped.rows(label)
                )
            else:
                rows = gather(execution, plan, task.evaluator, ledger)
            ready = task.before_grading(rows, judging.verdict if judging else None)
            result, misses[label] = _score_evaluator(execution, plan, task, ready, pool, meter)
        every = dict.fromkeys([*plan.evaluators[label].warnings, *warned, *result.warnings])
        results[label] = result.model_copy(update={"warnings": list(every)})
    summary = _summary(execution, plan, tasks, results, ledger, judging.ledger if judging else None)
    if stopped:
        return stopped.marked(summary), misses
    summary = overall.added(summary, execution.spec.evaluators)
    return summary.model_copy(update={"gates": gating.check(execution, plan, summary)}), misses


def _score_evaluator(
    execution: Execution, plan: Plan, task: Task, rows: Iterable[AnsweredRow], pool: ProcessPool, meter: Meter
) -> tuple[EvaluatorResult, Misses]:
    task.check_setup()
    evaluator, planned = task.evaluator, plan.evaluators[task.evaluator.label]
    tally, uri = Tally(task), execution.uri("evaluators", evaluator.label, "samples.jsonl")
    described, misses, start = provenance.of_evaluator(plan, task), Misses(), 0
    with tempfile.NamedTemporaryFile() as samples:
        if execution.in_memory:
            scored_rows = in_process.score(pool, task, planned.rows, rows, samples)
        else:
            scored_rows = ScoringPool(pool, task, planned.rows).score(rows, samples)
        for line, (row, scored) in enumerate(scored_rows, 1):
            tally.add(row, scored)
            if (outcome := cards.outcome(scored.score, not scored.error, described)) in cards.MISSES:
                misses.add(line, start, row.keys.get("choices", []), cards.marks(outcome, scored.flags))
            start += scored.line_bytes
            meter.advance()
        samples.flush()
        execution.storage.write(uri, Path(samples.name))
        misses.draw(samples, described, len(execution.spec.evaluators))
    if tally.invalid.are_too_many(evaluator.max_invalid):
        message = f"{tally.invalid.describe(evaluator.max_invalid)}\nAll rows are in {uri}."
        raise RunFailed(message, "TooManyInvalidRows")
    return tally.result(uri, planned.notes), misses


def _summary(
    execution: Execution,
    plan: Plan,
    tasks: Sequence[Task],
    results: dict[str, EvaluatorResult],
    model: Ledger,
    judge: Ledger | None,
) -> Summary:
    ledgers = [model, judge] if judge else [model]
    stored = {"model": model.spent()} | ({"judge": judge.spent()} if judge else {})
    cost, on_cost = spending.cost(execution, stored)
    is_drawn = any(NOT_GREEDY in warning for warning in model.warnings())
    return Summary(
        uri=execution.uri(reading.SUMMARY_FILE),
        provenance=provenance.of(execution, plan, tasks, model.effort(), is_drawn).model_dump(mode="json"),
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
