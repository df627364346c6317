"""Says in the user's terms why a stage failed or what it waits for."""

import contextlib
from dataclasses import dataclass

from pydantic import ValidationError

from evalrun_api import reports
from evalrun_api.reports import Failed, StageName
from evalrun_operator.observed import Observed, Pod, Refusal, condition
from evalrun_operator.runs import Json

_PULL_REASONS = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
_STARTING_REASONS = {None, "ContainerCreating", "PodInitializing"}


@dataclass(frozen=True)
class Problem:
    reason: str
    message: str
    is_reported: bool = False
    """The runner itself named it; otherwise it befell the pod."""


def invalid_spec(error: ValidationError) -> Problem:
    faults = (f"{'.'.join(map(str, ('spec', *e['loc'])))}: {e['msg']}" for e in error.errors()[:5])
    return Problem("InvalidSpec", "; ".join(faults))


def refused(stage: StageName, refusal: Refusal) -> Problem:
    hint = f" Check spec.pod, spec.resources and spec.stages.{stage}." if refusal.permanent else ""
    return Problem("JobRefused", f"The cluster refuses the {stage} Job: {refusal.message}.{hint}")


def report_lost(stage: StageName, job: str) -> Problem:
    fix = "Check that kubectl logs works for it, and that its image is evalrun's"
    return Problem("ReportLost", f"The {stage} Job {job} finished, but its log holds no report. {fix}.")


def failure(stage: StageName, job: Json, pods: list[Pod]) -> Problem:
    """A failed Job stops its other pods, so a pod that was merely stopped is the last to be blamed."""
    if failed := [pod for pod in pods if pod.phase == "Failed"]:
        return _pod_failure(stage, max(reversed(failed), key=_blame))
    cause = (condition(job, "Failed") or {}).get("message", "no reason given")
    return Problem("StageFailed", f"The {stage} Job failed and its pods are gone: {cause}")


def _blame(pod: Pod) -> tuple[bool, bool]:
    code = pod.state("terminated").get("exitCode")
    was_stopped = code == reports.EXIT_TERMINATED or "deletionTimestamp" in pod.body["metadata"]
    return code in (reports.EXIT_INVALID, reports.EXIT_PERMANENT), not was_stopped


def waiting(stage: StageName, observed: Observed) -> Problem | None:
    """What holds up a Job that has not ended. All of these can pass without an edit of the run."""
    newest = {pod.shard: pod for pod in observed.pods}.values()
    if problem := next(filter(None, (_not_starting(stage, pod) for pod in newest)), None):
        return problem
    if warning := observed.warning:
        reason = "PodRefused" if warning["reason"] == "FailedCreate" else "PodCannotStart"
        return Problem(reason, f"The {stage} pod cannot start: {warning['message']}")
    if failed := next((pod for pod in newest if pod.phase == "Failed"), None):
        cause = _pod_failure(stage, failed)
        return Problem(cause.reason, f"Trying again. {cause.message}")
    return None


def _not_starting(stage: StageName, pod: Pod) -> Problem | None:
    if pod.phase != "Pending":
        return None
    if unscheduled := condition(pod.body, "PodScheduled", "False"):
        return _unschedulable(stage, pod, unscheduled.get("message", ""))
    state = pod.state("waiting")
    reason, detail = state.get("reason"), state.get("message", "")
    if reason in _PULL_REASONS:
        fix = f"Check the name, spec.stages.{stage}.image and spec.pod.imagePullSecrets"
        return Problem(
            "ImagePullFailed", f"Cannot pull the image {pod.container['image']}. {fix}. ({detail})"
        )
    if reason == "CreateContainerConfigError" and "secret" in detail.lower():
        return Problem("SecretMissing", f"The {stage} pod waits for a Secret in its namespace: {detail}")
    if reason not in _STARTING_REASONS:
        return Problem("PodCannotStart", f"The {stage} pod cannot start: {detail or reason}")
    return None


def _unschedulable(stage: StageName, pod: Pod, detail: str) -> Problem:
    for name, count in pod.container.get("resources", {}).get("limits", {}).items():
        if name.endswith("/gpu") and f"Insufficient {name}" in detail:
            need = f"No node has {count} free {name} for the {stage} pod"
            return Problem("NoGpuAvailable", f"{need}; it waits for one. ({detail})")
    return Problem("Unschedulable", f"No node can take the {stage} pod: {detail}")


def _pod_failure(stage: StageName, pod: Pod) -> Problem:
    ended, status = pod.state("terminated"), pod.body["status"]
    if ended.get("reason") == "OOMKilled":
        return _out_of_memory(stage, pod)
    disruption = condition(pod.body, "DisruptionTarget")
    if disruption or status.get("reason") == "Evicted":
        detail = status.get("message") or (disruption or {}).get("message", "no reason given")
        return Problem("Evicted", f"The {stage} pod {pod.name} was evicted: {detail}")
    with contextlib.suppress(ValidationError):  # a crash leaves no report
        report = Failed.model_validate_json(ended.get("message", ""))
        return Problem(report.reason, report.message, is_reported=True)
    if ended.get("reason") == "StartError" or not ended:
        detail = ended.get("message") or status.get("message", "no reason given")
        return Problem("PodCannotStart", f"The {stage} pod {pod.name} did not start: {detail}")
    logs = f"kubectl logs -n {pod.body['metadata']['namespace']} {pod.name}"
    return Problem("StageFailed", f"The {stage} pod ended with exit code {ended['exitCode']}; see {logs}")


def _out_of_memory(stage: StageName, pod: Pod) -> Problem:
    limit = pod.container.get("resources", {}).get("limits", {}).get("memory")
    field = f"spec.stages.{stage}.resources"
    fields = f"spec.resources (or {field}, if set)" if stage == "infer" else field
    cause = f"at its limit of {limit}" if limit else "on its node"
    return Problem("OutOfMemory", f"The {stage} pod ran out of memory {cause}. Give it more in {fields}.")
