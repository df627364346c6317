"""What the operator saw of a run's Jobs and pods, and plain questions about it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TypeVar

from evalrun_api.reports import Report
from evalrun_operator.objects import Json, Refusal
from evalrun_operator.run.pods import CONTAINER
from evalrun_operator.run.resource import Run

ReportKind = TypeVar("ReportKind", bound=Report)
REPORT_PATIENCE = timedelta(seconds=30)


@dataclass(frozen=True)
class ObservedPod:
    body: Json
    reports: list[Report] = field(default_factory=list)
    log: str = ""
    """The last lines, of a pod that failed."""

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def shard(self) -> str:
        return str(
            self.body["metadata"].get("annotations", {}).get("batch.kubernetes.io/job-completion-index")
        )

    @property
    def phase(self) -> str:
        """As if the stage's container were the only one."""
        if self.held_open_by:
            return "Failed" if self.state("terminated")["exitCode"] else "Succeeded"
        return str(self.body["status"].get("phase", "Pending"))

    @property
    def held_open_by(self) -> list[str]:
        """The containers that go on after the stage's has ended, in a pod that nothing is stopping."""
        is_stopping = "deletionTimestamp" in self.body["metadata"] or condition(self.body, "DisruptionTarget")
        if is_stopping or self.body["status"].get("phase") == "Failed" or not self.state("terminated"):
            return []
        return [s["name"] for s in self.body["status"]["containerStatuses"] if "terminated" not in s["state"]]

    @property
    def has_node(self) -> bool:
        return "nodeName" in self.body["spec"]

    @property
    def container(self) -> Json:
        """The stage's container, among those that a webhook may have added."""
        containers: list[Json] = self.body["spec"]["containers"]
        return next(container for container in containers if container["name"] == CONTAINER)

    def state(self, kind: str) -> Json:
        """The container's `waiting`, `running` or `terminated` state; empty when it is in another."""
        statuses = self.body["status"].get("containerStatuses", [])
        return next((s["state"].get(kind, {}) for s in statuses if s["name"] == CONTAINER), {})

    def last_report(self, kind: type[ReportKind]) -> ReportKind | None:
        return next((report for report in reversed(self.reports) if isinstance(report, kind)), None)


@dataclass(frozen=True)
class Observed:
    jobs: list[Json] = field(default_factory=list)
    pods: list[ObservedPod] = field(default_factory=list)
    """Pods of the Job that status names, oldest first."""
    warning: Json | None = None
    """The latest warning Event of a pod that has not started, or of the Job while it lacks a pod."""
    refusal: Refusal | None = None
    notify_refusal: Refusal | None = None
    baselines: dict[str, Run] = field(default_factory=dict)
    """The runs that its gates name, as far as they exist."""
    shared_job: Json | None = None
    """The Job in which its fleet serves it among other runs. `pods` and `warning` are then of that Job."""

    def job(self, name: str | None) -> Json | None:
        return next((job for job in self.jobs if job["metadata"]["name"] == name), None)


def first_report(pods: Iterable[ObservedPod], kind: type[ReportKind]) -> ReportKind | None:
    """The last of that kind, from the first pod that has one."""
    return next(filter(None, (pod.last_report(kind) for pod in pods)), None)


def is_report_overdue(job: Json, now: datetime) -> bool:
    complete = condition(job, "Complete")
    return bool(complete and now - datetime.fromisoformat(complete["lastTransitionTime"]) > REPORT_PATIENCE)


def condition(body: Json, kind: str, status: str = "True") -> Json | None:
    conditions = body.get("status", {}).get("conditions") or []
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), None)
