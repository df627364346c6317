"""The operator's one decision: from a run, what was observed and the time, to Jobs and status.

It does no I/O. controller.py observes before it and acts after it.
"""

from dataclasses import dataclass, replace
from datetime import datetime

from pydantic import ValidationError

from evalrun_api.reports import MOST_REPAIRS, RESPONSES_MISSING, StageName
from evalrun_api.status import EvalRunStatus, FailureStatus
from evalrun_operator import conditions
from evalrun_operator.conditions import Decision, Problem, State
from evalrun_operator.config import Runner
from evalrun_operator.objects import EXECUTION_LABEL, Json, StageJob
from evalrun_operator.run import (
    baselines,
    booking,
    diagnosis,
    jobs,
    lifetime,
    limits,
    notifications,
    sidecars,
)
from evalrun_operator.run.observed import Observed, condition, is_report_overdue
from evalrun_operator.run.resource import CompletedRun, Run
from evalrun_operator.run.status import (
    after_success,
    final_state,
    to_repair,
    waits_for,
    with_progress,
    with_state,
)

MAX_LOST_REPORTS = 2
POLL_SECONDS = 3.0
WAITING_POLL_SECONDS = 10.0
NODELESS_POLL_SECONDS = 60.0

_ACTIVE_STATES: dict[StageName, State] = {
    "prepare": State("Preparing", "Preparing", "Checking the data and planning the requests"),
    "infer": State("Inferring", "Inferring", "Running the model"),
    "judge": State("Scoring", "Judging", "Running the judge"),
    "score": State("Scoring", "Scoring", "Scoring the responses"),
}
_PENDING = State("Pending", "Pending", "Waiting for the prepare pod to start")


@dataclass(frozen=True)
class RunDecision(Decision):
    status: EvalRunStatus
    create: StageJob | None
    delete: list[str]


@dataclass(frozen=True)
class _Step:
    status: EvalRunStatus
    state: State
    create: StageJob | None = None


def decide(run: Run, observed: Observed, runner: Runner, now: datetime) -> RunDecision:
    try:
        run = completed = run.with_defaults(runner.defaults_in(run.key.namespace))
        model = run.spec.model.shown_name if run.spec.model else None
    except ValidationError as error:
        model, step = None, _failed(EvalRunStatus(), diagnosis.invalid_spec(error))
    else:
        step = _timed(run, _next_step(run, _carried_over(completed), observed, runner, now), now)
        step = _notified(run, step, observed, runner, now)
    status = with_state(run, step.status, step.state, model, now)
    if not step.state.is_active and sidecars.hold_a_job_open(observed):
        status = status.model_copy(update={"job": None})
    is_notifying = status.notification is not None and not status.notification.done
    left = WAITING_POLL_SECONDS if is_notifying else lifetime.seconds_to_keep_jobs(run, status, now)
    is_due = left is not None and left <= 0
    delete = [job["metadata"]["name"] for job in observed.jobs if is_due or not _is_kept(job, status)]
    again_in = _poll_seconds(run, observed) if step.state.is_active else None if is_due else left
    return RunDecision(status, step.state, step.create, delete, again_in=again_in)


def _poll_seconds(run: Run, observed: Observed) -> float:
    """No watch tells of logs, Events or a deadline. One does tell when a pod gets its node."""
    if observed.warning and not observed.pods:  # as over a quota. A watch tells when it has its pod.
        return NODELESS_POLL_SECONDS
    if any(pod.phase != "Pending" for pod in observed.pods):
        return POLL_SECONDS
    waits_for_nodes = (
        observed.pods and not observed.shared_job and not any(pod.has_node for pod in observed.pods)
    )
    return (
        NODELESS_POLL_SECONDS if waits_for_nodes and not run.spec.deadline_seconds else WAITING_POLL_SECONDS
    )


def _timed(run: Run, step: _Step, now: datetime) -> _Step:
    if step.state.is_active and (problem := lifetime.overdue(run, step.status, now)):
        step = _failed(step.status.model_copy(update={"job": None}), problem)
    return _Step(lifetime.stamped(run, step.status, step.state, now), step.state, step.create)


def _notified(run: Run, step: _Step, observed: Observed, runner: Runner, now: datetime) -> _Step:
    status, create = step.status, step.create
    if (notification := status.notification) and not notification.done:
        notification = notifications.follow(notification, observed, now) if run.ended else notification
    elif status.finished_at and status.finished_at != run.status.finished_at:
        notification, create = notifications.begin(run, status, step.state, observed, runner)
    return _Step(status.model_copy(update={"notification": notification}), step.state, create)


def _carried_over(run: CompletedRun) -> EvalRunStatus:
    """What still holds of the recorded status under the present spec."""
    status, execution = run.status, run.execution_id
    if status.execution_id != execution:
        return EvalRunStatus(
            execution_id=execution, step=run.spec.step, stage="prepare", defaults=run.defaults
        )
    if status.phase != "Succeeded" and not run.ended:
        status = status.model_copy(update={"defaults": run.defaults})
    if status.phase == "Failed" and status.observed_generation != run.generation:
        again = {
            "phase": None,
            "attempt": status.attempt + 1,
            "lost_reports": 0,
            "restarts": 0,
            "repairs": 0,
            "progress": None,
            "failure": None,
            "notification": None,
        }
        return status.model_copy(update=again)
    return status


def _next_step(run: Run, status: EvalRunStatus, observed: Observed, runner: Runner, now: datetime) -> _Step:
    if status.stage is None:
        return _Step(status, final_state(status))
    if status.phase == "Failed" and (stalled := status.condition("Stalled")):
        return _failed(status, Problem(stalled.reason, stalled.message))
    if run.spec.suspend:
        return _Step(status.model_copy(update={"job": None}), conditions.SUSPENDED)
    if problem := diagnosis.unrunnable(run.spec) or limits.violation(run.spec, runner.limits):
        return _failed(status.model_copy(update={"job": None}), problem)
    stage = status.stage
    if names := baselines.needed(run.spec, status):
        status = baselines.pinned(status, {n: o for n, o in observed.baselines.items() if n in names})
        if waiting := baselines.waiting(run, status, observed.baselines):
            return _Step(status.model_copy(update={"job": None}), waiting)
    if booking.is_held(run, status):
        return _on_a_shared_engine(run, status, observed, runner, now)
    wanted = jobs.stage_job(run, stage, status, runner)
    job = observed.job(wanted.name)
    if job is None or wanted.name != status.job:
        return _start(stage, status, wanted, observed)
    job = sidecars.settled(job, observed.pods)
    if problem := diagnosis.evicted_for_good(stage, observed.pods):
        return _failed(status.model_copy(update={"job": None}), problem)
    if condition(job, "Failed"):
        if sidecars.prevent_a_retry(observed.pods) and status.restarts < jobs.SPARE_RETRIES:
            again = {"attempt": status.attempt + 1, "restarts": status.restarts + 1}
            return _next_step(run, status.model_copy(update=again), observed, runner, now)
        problem = diagnosis.failure(stage, job, observed.pods)
        if problem.reason == RESPONSES_MISSING and status.repairs < MOST_REPAIRS:
            return _next_step(run, to_repair(status), observed, runner, now)
        return _stage_failed(status, problem)
    if condition(job, "Complete"):
        if following := after_success(status, observed.pods):
            return _next_step(run, following, observed, runner, now)
        if is_report_overdue(job, now):
            return _report_lost(run, stage, status, observed, runner)
    return _queued(stage, status) if job["spec"].get("suspend") else _running(stage, status, observed)


def _on_a_shared_engine(
    run: Run, status: EvalRunStatus, observed: Observed, runner: Runner, now: datetime
) -> _Step:
    job = observed.shared_job
    if job is None or not booking.is_in(job, run, status):
        status = status.model_copy(update={"job": None})
        return _Step(status, booking.waiting(status))
    status = status.model_copy(update={"job": job["metadata"]["name"]})
    if end := booking.end(observed.pods):
        if end.failure:
            return _failed(
                status, Problem(end.failure.reason, end.failure.message, True, end.is_invalid_input)
            )
        return _next_step(run, after_success(status, []) or status, observed, runner, now)
    if job["spec"].get("suspend"):
        return _queued("infer", status)
    step = _running("infer", status, observed)
    is_served = step.state.has_problem or booking.has_begun(job, run, observed.pods)
    return step if is_served else replace(step, state=booking.waiting(status))


def _queued(stage: StageName, status: EvalRunStatus) -> _Step:
    message = f"The {stage} Job {status.job} is suspended until Kueue admits it"
    return _Step(status, State(_ACTIVE_STATES[stage].phase, lifetime.QUEUED, message))


def _start(stage: StageName, status: EvalRunStatus, wanted: StageJob, observed: Observed) -> _Step:
    status = with_progress(status.model_copy(update={"job": wanted.name}), [])
    state = _PENDING if stage == "prepare" else _ACTIVE_STATES[stage]
    if refusal := observed.refusal:
        problem = diagnosis.refused(stage, refusal)
        return _failed(status, problem) if refusal.permanent else _Step(status, problem.state(state.phase))
    return _Step(status, state, None if observed.job(wanted.name) else wanted)


def _running(stage: StageName, status: EvalRunStatus, observed: Observed) -> _Step:
    is_pending = stage == "prepare" and all(pod.phase == "Pending" for pod in observed.pods)
    state = _PENDING if is_pending else _ACTIVE_STATES[stage]
    if problem := diagnosis.waiting(stage, observed):
        state = problem.state(state.phase)
    elif cause := waits_for(observed.pods):
        state = replace(state, message=f"{state.message}. {cause}")
    return _Step(with_progress(status, observed.pods), state)


def _report_lost(
    run: Run, stage: StageName, status: EvalRunStatus, observed: Observed, runner: Runner
) -> _Step:
    """A finished stage that runs again only reprints its report."""
    if status.lost_reports >= MAX_LOST_REPORTS:
        return _failed(status, diagnosis.report_lost(stage, str(status.job)))
    status = status.model_copy(
        update={"attempt": status.attempt + 1, "lost_reports": status.lost_reports + 1}
    )
    return _start(stage, status, jobs.stage_job(run, stage, status, runner), observed)


def _stage_failed(status: EvalRunStatus, problem: Problem) -> _Step:
    """What score complains of, such as failed requests, is mended by the stages before it."""
    step = _failed(status, problem)
    if status.stage == "score" and problem.is_reported:
        return replace(step, status=step.status.model_copy(update={"stage": "prepare"}))
    return step


def _failed(status: EvalRunStatus, problem: Problem) -> _Step:
    failure = status.failure or FailureStatus(stage=status.stage, invalid_input=problem.is_invalid_input)
    return _Step(status.model_copy(update={"failure": failure}), problem.state("Failed"))


def _is_kept(job: Json, status: EvalRunStatus) -> bool:
    """The execution's finished Jobs stay, for their logs."""
    if job["metadata"]["labels"].get(EXECUTION_LABEL) != status.execution_id:
        return False
    notifying_job = status.notification.job if status.notification and not status.notification.done else None
    return job["metadata"]["name"] in (status.job, notifying_job) or condition(job, "Complete") is not None
