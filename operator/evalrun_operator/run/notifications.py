"""The Job that follows a failure or a blocked gate. It has the credentials that the operator lacks."""

from datetime import datetime

from evalrun_api.notice import Notice
from evalrun_api.notification import WEBHOOK_URL, Event, Notification
from evalrun_api.reports import Notified
from evalrun_api.spec import EvalRunSpec
from evalrun_api.status import EvalRunStatus
from evalrun_api.workload import Resources, Stages
from evalrun_operator import objects
from evalrun_operator.conditions import State
from evalrun_operator.config import Runner
from evalrun_operator.objects import Json, StageJob
from evalrun_operator.run import diagnosis, jobs, limits, sidecars
from evalrun_operator.run.observed import Observed, condition, first_report, is_report_overdue
from evalrun_operator.run.resource import Run

STAGE = "notify"
_DEADLINE_SECONDS = 900


def begin(
    run: Run, status: EvalRunStatus, state: State, observed: Observed, runner: Runner
) -> tuple[Notification | None, StageJob | None]:
    """For a run that has just ended. The Job's name is fixed, so a restart makes no second one."""
    event: Event = "failed" if state.phase == "Failed" else "blocked"
    log = diagnosis.blamed_log(observed.pods) if event == "failed" else ""
    if not state.has_problem or not (log or any(event in hook.events for hook in run.spec.webhooks)):
        return None, None
    identity = [run.uid, status.execution_id, status.attempt]
    notification = Notification(event=event, job=jobs.job_name(run, STAGE, identity))
    spec = _of_the_pod(run.spec)
    if problem := limits.violation(spec.model_copy(update={"webhooks": []}), runner.limits):
        return _given_up(notification, problem.message), None
    if refusal := observed.notify_refusal:
        return _given_up(notification, f"The cluster refuses the Job: {refusal.message}"), None
    notice = Notice(
        run=run.manifest,
        execution_id=str(status.execution_id),
        id=objects.short_hash(identity),
        event=event,
        reason=state.reason,
        message=state.message,
        stage=status.failure and status.failure.stage,
        log=log,
        results_uri=status.results_uri,
        gates=tuple(gate for gate in status.gates if gate.blocking),
        allowed_hosts=runner.limits.webhook_hosts,
    )
    return notification, _job(run, spec, notification.job, notice, runner)


def follow(notification: Notification, observed: Observed, now: datetime) -> Notification:
    """A Job that is gone is not made again: it may have called the webhooks."""
    if (job := observed.job(notification.job)) is None:
        return _given_up(notification, "The Job was deleted before it ended.")
    job = sidecars.settled(job, observed.pods)
    if report := first_report(observed.pods, Notified):
        return notification.model_copy(update={"done": True} | {k: v for k, v in report if k != "kind"})
    if failed := condition(job, "Failed"):
        return _given_up(notification, f"The Job failed: {failed.get('message', 'no reason given')}")
    if is_report_overdue(job, now):
        return _given_up(notification, "The Job finished, but its log holds no report.")
    return notification


def _given_up(notification: Notification, why: str) -> Notification:
    return notification.model_copy(update={"done": True, "message": why})


def _of_the_pod(spec: EvalRunSpec) -> EvalRunSpec:
    """Placed like prepare, but on the chart's image and resources, since the run's may be why it failed."""
    stage = spec.stages.prepare.model_copy(update={"image": None, "resources": None, "patch": None})
    patch = {name: value for name, value in (spec.pod.patch or {}).items() if name != "initContainers"}
    pod = spec.pod.model_copy(update={"patch": patch})
    bare = {
        "pod": pod,
        "model": None,
        "judge": None,
        "stages": Stages(prepare=stage),
        "resources": Resources(),
    }
    return spec.model_copy(update=bare)


def _job(run: Run, spec: EvalRunSpec, name: str, notice: Notice, runner: Runner) -> StageJob:
    marker, order = notice.execution_id, notice.model_dump_json(exclude_defaults=True)
    metadata = jobs.metadata_of(run, name, STAGE, marker)
    made = jobs.helper_job(spec, STAGE, marker, metadata, order, _DEADLINE_SECONDS, runner)
    (container,) = made.job["spec"]["template"]["spec"]["containers"]
    container["env"] += _secret_urls(spec)
    # A missing Secret, which may be why the run failed, must not keep the webhooks from being called.
    container["envFrom"] = [
        each | {"secretRef": each["secretRef"] | {"optional": True}} if "secretRef" in each else each
        for each in container["envFrom"]
    ]
    return made


def _secret_urls(spec: EvalRunSpec) -> list[Json]:
    references = {index: hook.url_secret_ref for index, hook in enumerate(spec.webhooks)}
    return [
        {
            "name": WEBHOOK_URL.format(index=index),
            "valueFrom": {"secretKeyRef": reference.model_dump() | {"optional": True}},
        }
        for index, reference in references.items()
        if reference
    ]
