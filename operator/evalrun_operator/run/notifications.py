"""The Job that follows a failure or a blocked gate. It has the credentials that the operator lacks."""

from datetime import datetime, timedelta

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
from evalrun_operator.run import diagnosis, jobs, limits, pods, sidecars, sizing
from evalrun_operator.run.observed import Observed, condition
from evalrun_operator.run.resource import Run

STAGE = "notify"
_DEADLINE_SECONDS = 900
_REPORT_PATIENCE = timedelta(seconds=30)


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
    if report := next(filter(None, (pod.last_report(Notified) for pod in observed.pods)), None):
        return notification.model_copy(update={"done": True} | {k: v for k, v in report if k != "kind"})
    if failed := condition(job, "Failed"):
        return _given_up(notification, f"The Job failed: {failed.get('message', 'no reason given')}")
    complete = condition(job, "Complete")
    if complete and now - datetime.fromisoformat(complete["lastTransitionTime"]) > _REPORT_PATIENCE:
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
    pod = pods.pod_spec(spec, "prepare", notice.execution_id, None, runner)
    container = pod["containers"][0]
    container["command"][1] = STAGE
    container["env"] += _secret_urls(spec)
    # A missing Secret, which may be why the run failed, must not keep the webhooks from being called.
    container["envFrom"] = [
        each | {"secretRef": each["secretRef"] | {"optional": True}} if "secretRef" in each else each
        for each in container["envFrom"]
    ]
    pod = pods.completed(pod, sizing.resources(spec, "prepare", None, runner), name)
    metadata = jobs.metadata_of(run, name, STAGE, notice.execution_id)
    pod_metadata = {
        "labels": spec.pod.labels | metadata["labels"],
        "annotations": sidecars.ANNOTATIONS | spec.pod.annotations | metadata["annotations"],
    }
    body = jobs.job_spec({"metadata": pod_metadata, "spec": pod}, 1) | {
        "activeDeadlineSeconds": _DEADLINE_SECONDS
    }
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": body}
    return StageJob(name, job, jobs.config_map(metadata, notice.model_dump_json(exclude_defaults=True)))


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
