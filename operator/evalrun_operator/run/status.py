"""How a run's status moves from one stage to the next, by what the pods report."""

from datetime import datetime

from evalrun_api.reports import Digest, Planned, Progress, Spent, StageName, Waiting
from evalrun_api.status import Display, EvalRunStatus, PlanStatus, StageProgress
from evalrun_api.summary import GateResult
from evalrun_operator import conditions
from evalrun_operator.conditions import State
from evalrun_operator.run.observed import ObservedPod, first_report
from evalrun_operator.run.resource import Run


def after_success(status: EvalRunStatus, pods: list[ObservedPod]) -> EvalRunStatus | None:
    """Status once the current stage's Job is complete; None when its report was not read."""
    succeeded = [pod for pod in pods if pod.phase == "Succeeded"]
    if status.stage == "prepare":
        planned = first_report(succeeded, Planned)
        return _planned(status, planned) if planned else None
    if status.stage == "score":
        digest = first_report(succeeded, Digest)
        return _scored(status, digest) if digest else None
    is_stopped = any(isinstance(r, Progress) and r.stopped_early for pod in succeeded for r in pod.reports)
    return _at(status, _after_infer(status.plan) if status.stage == "infer" and not is_stopped else "score")


def _at(status: EvalRunStatus, stage: StageName | None) -> EvalRunStatus:
    return status.model_copy(update={"stage": stage, "progress": None, "lost_reports": 0, "restarts": 0})


def _after_infer(plan: PlanStatus | None) -> StageName:
    return "judge" if plan and plan.judge_engine else "score"


def _planned(status: EvalRunStatus, planned: Planned) -> EvalRunStatus:
    plan = PlanStatus.model_validate(planned.model_dump())
    return _at(status, "infer" if plan.missing else _after_infer(plan)).model_copy(update={"plan": plan})


def _scored(status: EvalRunStatus, digest: Digest) -> EvalRunStatus:
    rows = sum(counts.rows for counts in digest.rows)
    results = {name: value for name, value in digest if name in EvalRunStatus.model_fields}
    return _at(status, None).model_copy(update=results | {"progress": StageProgress(done=rows, total=rows)})


def with_progress(status: EvalRunStatus, pods: list[ObservedPod]) -> EvalRunStatus:
    """Progress never falls, though an evicted pod takes its log with it."""
    by_shard = {pod.shard: report for pod in pods if (report := pod.last_report(Progress))}
    planned = status.plan.missing if status.plan and status.stage == "infer" else 0
    before = status.progress or StageProgress(done=0, total=planned)
    done = max(before.done, sum(report.done for report in by_shard.values()))
    total = max(before.total, sum(report.total for report in by_shard.values()))
    return status.model_copy(update={"progress": StageProgress(done=done, total=total) if total else None})


def to_repair(status: EvalRunStatus) -> EvalRunStatus:
    """prepare keeps its plan, and counts again what is missing."""
    return _at(status, "prepare").model_copy(
        update={"attempt": status.attempt + 1, "repairs": status.repairs + 1}
    )


def waits_for(pods: list[ObservedPod]) -> str:
    logs = ([r for r in pod.reports if not isinstance(r, Spent)] for pod in pods if pod.phase == "Running")
    latest = (log[-1] for log in logs if log)
    return next((report.message for report in latest if isinstance(report, Waiting) and report.message), "")


def final_state(status: EvalRunStatus) -> State:
    if blocking := [_gate_text(gate) for gate in status.gates if gate.blocking]:
        return State("Succeeded", "GateBlocked", "; ".join(blocking), has_problem=True)
    return State("Succeeded", "Succeeded", f"The results are in {status.results_uri}")


def _gate_text(gate: GateResult) -> str:
    target = "/".join(filter(None, (gate.evaluator, gate.group, gate.metric)))
    return f"Gate {target} ({gate.verdict}): {gate.message}"


def with_state(
    run: Run, status: EvalRunStatus, state: State, model: str | None, now: datetime
) -> EvalRunStatus:
    update = {"phase": state.phase, "conditions": conditions.of(run, state, now)}
    return status.model_copy(
        update=update | {"display": _display(status, model), "observed_generation": run.generation}
    )


def _display(status: EvalRunStatus, model: str | None) -> Display:
    progress, first = status.progress, next(iter(status.scores), None)
    return Display(
        model=model,
        progress=f"{100 * progress.done // progress.total}%" if progress and progress.total else None,
        score=f"{first.value:.4g}{' (partial)' * status.stopped_early}"
        if first and first.value is not None
        else None,
    )
