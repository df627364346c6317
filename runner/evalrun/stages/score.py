"""score: write each evaluator's samples, check the gates, and write the summary last."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from pebble import ProcessPool

from evalrun import collector, cpus, metrics
from evalrun.errors import RunFailed
from evalrun.execution import Execution, Reporter
from evalrun.metrics.base import Evidence, joint_of
from evalrun.planning import plan as plans
from evalrun.planning.draft import about
from evalrun.planning.plan import EvaluatorPlan
from evalrun.report import cards, page
from evalrun.results import reading
from evalrun.scoring import evidence, gating, provenance, publishing
from evalrun.scoring.judging import Judging
from evalrun.scoring.pool import ScoringPool
from evalrun.scoring.tally import Tally
from evalrun.stages.progress import Meter
from evalrun_api.evaluator import Evaluator
from evalrun_api.summary import EvaluatorResult, Summary


def run(execution: Execution, report: Reporter) -> Summary:
    uri = execution.uri(reading.SUMMARY_FILE)
    is_scored = execution.storage.exists(uri)
    summary = reading.load(execution.storage, uri).summary if is_scored else _score(execution, report)
    publishing.publish(execution, summary)
    report(publishing.digest(summary))
    return summary


@collector.seldom()
def _score(execution: Execution, report: Reporter) -> Summary:
    plan = plans.load(execution)
    ledger = evidence.model_ledger(execution, plan)
    judging = Judging(execution, plan, ledger) if plan.judge else None
    meter = Meter(report, total=sum(each.rows for each in plan.evaluators.values()))
    results: dict[str, EvaluatorResult] = {}
    misses: dict[str, list[cards.Card]] = {}
    pool = ProcessPool(cpus.available())
    try:
        for evaluator in execution.spec.evaluators:
            rows = evidence.gather(execution, plan, evaluator, ledger)
            with about(f"Evaluator {evaluator.label}"):
                planned = plan.evaluators[evaluator.label]
                joint = joint_of(metrics.resolve(evaluator, planned.metrics), evaluator)
                if joint:
                    rows = joint.grade(rows, judging.verdict if judging else None)
                elif judging:
                    rows = (judging.attach(row, evaluator) for row in rows)
                result, misses[evaluator.label] = _score_evaluator(
                    execution, evaluator, planned, rows, pool, meter
                )
                results[evaluator.label] = joint.complete(result) if joint else result
    finally:
        pool.stop()  # type: ignore[no-untyped-call]
        pool.join()
    summary = Summary(
        uri=execution.uri(reading.SUMMARY_FILE),
        provenance=provenance.of(execution, plan) | {"inference": ledger.effort()},
        requests=ledger.counts(),
        tokens=ledger.spent(),
        judge_requests=judging.ledger.counts() if judging else None,
        judge_tokens=judging.ledger.spent() if judging else None,
        gpu_seconds=round(ledger.gpu_seconds() + (judging.ledger.gpu_seconds() if judging else 0), 3),
        evaluators=results,
        gates=[],
    )
    summary = summary.model_copy(update={"gates": gating.check(execution, plan, summary)})
    execution.storage.write(execution.uri(reading.REPORT_FILE), page(summary, misses))
    return summary


def _score_evaluator(
    execution: Execution,
    evaluator: Evaluator,
    planned: EvaluatorPlan,
    evidences: Iterable[Evidence],
    pool: ProcessPool,
    meter: Meter,
) -> tuple[EvaluatorResult, list[cards.Card]]:
    resolved = metrics.resolve(evaluator, planned.metrics)
    for grader in filter(None, (metric.grader for metric in resolved)):
        grader.check_setup(evaluator)
    tally, uri = Tally(evaluator, resolved), execution.uri("evaluators", evaluator.label, "samples.jsonl")
    with tempfile.NamedTemporaryFile() as samples:
        for each, scored in ScoringPool(pool, evaluator, planned.metrics, planned.rows).score(evidences):
            samples.write(scored.line)
            tally.add(each.row, scored)
            meter.advance()
        samples.flush()
        execution.storage.write(uri, Path(samples.name))
        samples.seek(0)
        misses = cards.first_misses(samples, provenance.of_evaluator(evaluator, planned))
    if tally.problems.are_too_many(evaluator.max_invalid):
        raise RunFailed(
            f"{tally.problems.describe(evaluator.max_invalid)}\nAll rows are in {uri}.", "TooManyInvalidRows"
        )
    return tally.result(uri, planned.notes), misses
