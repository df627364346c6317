"""The scanner Job: when one starts, and what its report does to the record of checkpoints."""

from dataclasses import dataclass
from datetime import datetime

from evalrun_api.fleet.checkpoints import MAX_QUEUED, CheckpointsStatus, Scanned
from evalrun_api.fleet.scan import ScanOrder, after_scan
from evalrun_operator.conditions import Problem, timestamp
from evalrun_operator.config import Runner
from evalrun_operator.fleet.resource import Fleet
from evalrun_operator.objects import UID_LABEL, Json, StageJob
from evalrun_operator.run import diagnosis, jobs, limits, pods, sidecars, sizing
from evalrun_operator.run.observed import Observed, ReportKind, condition
from evalrun_operator.run.reconcile import REPORT_PATIENCE

_DEADLINE_SECONDS = 900
_POLL_SECONDS = 3.0


@dataclass(frozen=True)
class Scan:
    record: CheckpointsStatus | None
    create: StageJob | None = None
    again_in: float | None = None
    blocked_by: Problem | None = None


def job_name(fleet: Fleet) -> str:
    return jobs.job_name(fleet, "scan", [fleet.uid, fleet.generation, fleet.record and fleet.record.scans])


def advance(fleet: Fleet, observed: Observed, runner: Runner, now: datetime) -> Scan:
    record = fleet.record
    if record is None or fleet.spec.suspend:
        return Scan(record)
    if problem := limits.violation(fleet.spec.template.model_copy(update={"model": None}), runner.limits):
        return Scan(record, blocked_by=problem)
    if (job := observed.job(job_name(fleet))) is None:
        pause = _seconds_until_due(fleet, record, now)
        return Scan(record, again_in=pause) if pause > 0 else Scan(record, _job(fleet, record, runner))
    if (outcome := outcome_of(sidecars.settled(job, observed.pods), observed, Scanned, now)) is None:
        return Scan(record, again_in=_POLL_SECONDS, blocked_by=diagnosis.waiting("prepare", observed))
    return Scan(_ended(record, outcome, fleet.generation, timestamp(now)), again_in=0)


def _seconds_until_due(fleet: Fleet, record: CheckpointsStatus, now: datetime) -> float:
    assert fleet.spec.checkpoints
    if record.last_scan_time is None or record.scanned_generation != fleet.generation:
        return 0
    passed = now - datetime.fromisoformat(record.last_scan_time)
    return fleet.spec.checkpoints.scan_seconds - passed.total_seconds()


def outcome_of(
    job: Json, observed: Observed, kind: type[ReportKind], now: datetime
) -> ReportKind | Problem | None:
    if condition(job, "Failed"):
        return diagnosis.failure("prepare", job, observed.pods)
    if not (complete := condition(job, "Complete")):
        return None
    if report := next(filter(None, (pod.last_report(kind) for pod in observed.pods)), None):
        return report
    is_lost = now - datetime.fromisoformat(complete["lastTransitionTime"]) > REPORT_PATIENCE
    return diagnosis.report_lost("prepare", job["metadata"]["name"]) if is_lost else None


def _ended(
    record: CheckpointsStatus, outcome: Scanned | Problem, generation: int, now: str
) -> CheckpointsStatus:
    problem = outcome if isinstance(outcome, Problem) else None
    changes = {
        "scans": record.scans + 1,
        "last_scan_time": now,
        "scanned_generation": generation,
        "failure_reason": problem and problem.reason,
        "failure_message": problem and problem.message,
    }
    record = after_scan(record, outcome, now) if isinstance(outcome, Scanned) else record
    return record.model_copy(update=changes)


def _job(fleet: Fleet, record: CheckpointsStatus, runner: Runner) -> StageJob:
    assert fleet.spec.checkpoints
    room = max(0, MAX_QUEUED - sum(not each.ended for each in record.current))
    order = ScanOrder(spec=fleet.spec, record=record, room=room).model_dump_json(exclude_defaults=True)
    seconds = _DEADLINE_SECONDS + fleet.spec.checkpoints.settle_seconds
    return helper_job(fleet, job_name(fleet), "scan", order, seconds, runner)


def helper_job(fleet: Fleet, name: str, stage: str, order: str, seconds: int, runner: Runner) -> StageJob:
    """The pod is a prepare pod that has the storage's credentials and no others."""
    template = fleet.spec.template.model_copy(update={"model": None, "judge": None})
    pod = pods.pod_spec(template, "prepare", fleet.uid, None, runner)
    pod["containers"][0]["command"][1] = stage
    pod = pods.completed(pod, sizing.resources(template, "prepare", None, runner), name)
    metadata = fleet.child_metadata(name)
    metadata["labels"][UID_LABEL] = fleet.uid
    pod_metadata = {part: getattr(template.pod, part) | metadata[part] for part in ("labels", "annotations")}
    pod_metadata["annotations"] = sidecars.ANNOTATIONS | pod_metadata["annotations"]
    spec = jobs.job_spec({"metadata": pod_metadata, "spec": pod}, 1)
    spec["activeDeadlineSeconds"] = seconds
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
    return StageJob(name, job, jobs.config_map(metadata, order))
