"""The scanner Job: when one starts, and what its report does to the record of checkpoints."""

from dataclasses import dataclass
from datetime import datetime

from evalrun_api.fleet.checkpoints import MAX_QUEUED, CheckpointsStatus, Scanned
from evalrun_api.fleet.scan import ScanOrder, after_scan
from evalrun_operator.conditions import Problem, timestamp
from evalrun_operator.config import Runner
from evalrun_operator.fleet.resource import Fleet
from evalrun_operator.objects import UID_LABEL, Json, StageJob
from evalrun_operator.run import diagnosis, jobs, limits, sidecars
from evalrun_operator.run.observed import Observed, ReportKind, condition, first_report, is_report_overdue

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
    if not condition(job, "Complete"):
        return None
    if report := first_report(observed.pods, kind):
        return report
    return diagnosis.report_lost("prepare", job["metadata"]["name"]) if is_report_overdue(job, now) else None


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
    metadata = fleet.child_metadata(name)
    metadata["labels"][UID_LABEL] = fleet.uid
    return jobs.helper_job(template, stage, fleet.uid, metadata, order, seconds, runner)
