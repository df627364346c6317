"""Which of a fleet's waiting runs share an engine, and when it starts. It does no I/O.

Sharing only saves time: a run that a shared Job does not finish gets a Job of its own, and succeeds or
fails there as any other run does.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from evalrun_api.fleet.expansion import Member
from evalrun_operator.config import Runner
from evalrun_operator.fleet import engine_job
from evalrun_operator.fleet.resource import Fleet
from evalrun_operator.fleet.scheduler import Schedule
from evalrun_operator.objects import Json, StageJob
from evalrun_operator.run import booking, diagnosis, sidecars
from evalrun_operator.run.observed import Observed, condition
from evalrun_operator.run.resource import Run

# A run that is slow to prepare holds the others up for this long.
PATIENCE_FOR_MORE = timedelta(minutes=2)
# After a Job's end, its runs have this long to read how their bookings ended.
PATIENCE_FOR_READERS = timedelta(seconds=15)


@dataclass
class Engines:
    create: list[StageJob] = field(default_factory=list)
    delete: list[str] = field(default_factory=list)
    assign: dict[str, str | None] = field(default_factory=dict)
    """For each run, the name of its shared Job; None releases it to start its own."""
    slots: int = 0
    """Of maxConcurrent: the shared Jobs, and the runs that are being released."""
    again_in: float | None = None

    def look_again(self, after: timedelta) -> None:
        self.again_in = min(after.total_seconds(), self.again_in or after.total_seconds())

    def release(self, name: str) -> None:
        self.assign[name] = None
        self.slots += 1


def advance(
    fleet: Fleet,
    members: Sequence[Member],
    runs: Mapping[str, Run],
    shared_jobs: Sequence[Observed],
    schedule: Schedule,
    runner: Runner,
    now: datetime,
) -> Engines:
    """Each of `shared_jobs` holds one Job, with its pods unless it has ended."""
    engines, outdated = Engines(), {*schedule.queued, *(body["metadata"]["name"] for body in schedule.write)}
    current = {m.name: runs[m.name] for m in members if m.name in runs and m.name not in outdated}
    taken = {name for each in shared_jobs for name in _follow(engines, fleet, each, current, now)}
    waiting = (run for run in current.values() if booking.waits(run))
    pool = [run for run in waiting if run.key.name not in taken or run.status.stage == "judge"]
    if not pool or fleet.spec.suspend:
        return engines
    expects_more = any(booking.is_possible(m.spec) for m in members if m.name in outdated) or any(
        map(_is_preparing, current.values())
    )
    is_crowded = len(pool) >= fleet.spec.runs_per_engine * fleet.spec.max_concurrent
    left = max(_waiting_since(run, now) for run in pool) + PATIENCE_FOR_MORE - now
    may_grow = expects_more and not is_crowded and left > timedelta(0)
    for group in _groups(pool, fleet.spec.runs_per_engine, runner):
        if schedule.at_work + engines.slots >= fleet.spec.max_concurrent:
            break
        if may_grow and len(group) < fleet.spec.runs_per_engine and group[0].status.stage == "infer":
            engines.look_again(left)
        elif len(group) == 1:
            engines.release(group[0].key.name)
        else:
            engines.create.append(engine_job.for_runs(fleet, group, runner))
            engines.slots += 1
    return engines


def _follow(
    engines: Engines, fleet: Fleet, seen: Observed, runs: Mapping[str, Run], now: datetime
) -> list[str]:
    """Returns the runs that must not join another Job yet."""
    job = sidecars.settled(seen.jobs[0], seen.pods)
    name, tickets = job["metadata"]["name"], booking.tickets(job)
    same = {each for each, ticket in tickets.items() if each in runs and _ticket(runs[each]) == ticket}
    unserved = [each for each in tickets if each in same and _awaits_the_engine(runs[each])]
    age = _since_its_end(job, now)
    if age is not None and not unserved:
        left = timedelta(seconds=fleet.spec.template.keep_jobs_seconds) - age
        if left <= timedelta(0) or sidecars.hold_a_job_open(seen):
            engines.delete.append(name)
        else:
            engines.look_again(left)
        return []
    order = list(tickets)
    present = max(
        (at + 1 for at, each in enumerate(order) if each in same and each not in unserved), default=0
    )
    if age is None and not same.issuperset(order[present + bool(unserved) :]):
        engines.delete.append(name)  # it would go on to a run that was edited, suspended or deleted
        engines.slots += 1
    elif unserved and (
        diagnosis.evicted_for_good("infer", seen.pods) or (age and age >= PATIENCE_FOR_READERS)
    ):
        engines.release(unserved[0])  # the one that it was working on
        engines.delete.append(name)
    else:
        engines.assign |= {each: name for each in unserved if booking.assignment(runs[each]) != name}
        engines.slots += 1
        if age is not None:
            engines.look_again(PATIENCE_FOR_READERS - age)
    return order


def _ticket(run: Run) -> str:
    return booking.ticket(run, run.status)


def _awaits_the_engine(run: Run) -> bool:
    return booking.waits(run) and run.status.stage == "infer"


def _since_its_end(job: Json, now: datetime) -> timedelta | None:
    end = condition(job, "Complete") or condition(job, "Failed")
    return now - datetime.fromisoformat(end["lastTransitionTime"]) if end else None


def _is_preparing(run: Run) -> bool:
    is_early = run.status.observed_generation != run.generation or run.status.stage == "prepare"
    return is_early and not run.ended and booking.assignment(run) is not None


def _waiting_since(run: Run, now: datetime) -> datetime:
    return datetime.fromisoformat(run.status.progressed_at) if run.status.progressed_at else now


def _groups(pool: Sequence[Run], most: int, runner: Runner) -> list[list[Run]]:
    """In the order of their first runs, so that baselines come first."""
    groups: list[list[Run]] = []
    newest: dict[str, list[Run]] = {}
    for run in pool:
        kind = engine_job.kind(run, runner)
        if kind not in newest or len(newest[kind]) == most:
            newest[kind] = []
            groups.append(newest[kind])
        newest[kind].append(run)
    return groups
