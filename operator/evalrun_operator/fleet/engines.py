"""Which of a fleet's waiting runs share an engine, and when it starts. It does no I/O.

Sharing only saves time: a run that a shared Job does not finish gets a Job of its own, and succeeds or
fails there as any other run does.
"""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from evalrun_api.booking import SHARE_STAGE, Booking
from evalrun_api.fleet.expansion import Member
from evalrun_api.status import EvalRunStatus
from evalrun_api.workload import Pod
from evalrun_operator import objects
from evalrun_operator.config import Runner
from evalrun_operator.fleet.resource import Fleet
from evalrun_operator.fleet.scheduler import Schedule
from evalrun_operator.objects import Json, StageJob
from evalrun_operator.run import booking, diagnosis, jobs, pods, sidecars, sizing
from evalrun_operator.run.observed import Observed, condition
from evalrun_operator.run.resource import Run

# A run that is slow to prepare holds the others up for this long.
PATIENCE_FOR_MORE = timedelta(minutes=2)
# After a Job's end, its runs have this long to read how their bookings ended.
PATIENCE_FOR_READERS = timedelta(seconds=15)
_RUNS_OWN = (objects.RUN_LABEL, objects.EXECUTION_LABEL, objects.NAME_ANNOTATION)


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
            engines.create.append(_shared_job(fleet, group, runner))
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
        kind = _job_kind(run, runner)
        if kind not in newest or len(newest[kind]) == most:
            newest[kind] = []
            groups.append(newest[kind])
        newest[kind].append(run)
    return groups


def _job_kind(run: Run, runner: Runner) -> str:
    """Equal for runs that can share an engine and a pod, with its image and credentials."""
    plan = run.status.plan
    if run.status.stage != "infer" or not (plan and plan.architecture and booking.is_possible(run.spec)):
        return run.uid
    return objects.short_hash([plan.architecture, pods.pod_spec(run.spec, "infer", "", plan, runner)])


def _shared_job(fleet: Fleet, runs: Sequence[Run], runner: Runner) -> StageJob:
    """The Job in which one engine serves several of a fleet's runs: an infer Job with a list of bookings."""
    tickets = {run.key.name: booking.ticket(run, run.status) for run in runs}
    name = jobs.job_name(fleet, "infer", list(tickets.items()))
    own = copy.deepcopy(jobs.stage_job(runs[0], "infer", _sized_for_all(runs), runner).job)
    shared, template = fleet.child_metadata(name), own["spec"]["template"]
    shared["labels"][objects.UID_LABEL] = fleet.uid
    shared["annotations"][objects.BOOKINGS_ANNOTATION] = json.dumps(tickets)
    template["metadata"] = _marks(template["metadata"], shared)
    template["spec"]["containers"][0]["command"][1] = SHARE_STAGE
    for volume in template["spec"]["volumes"]:
        if volume["name"] == pods.MANIFEST_VOLUME:
            volume["configMap"]["name"] = name
    metadata = shared | _marks(own["metadata"], shared)
    # A second try would only die at the same checkpoint. The fleet takes that one out instead.
    job = own | {"metadata": metadata, "spec": own["spec"] | {"backoffLimit": 0}}
    return StageJob(name, job, jobs.config_map(shared, _bookings(runs, template["spec"])))


def _marks(own: Json, shared: Json) -> Json:
    return {
        part: {name: value for name, value in own[part].items() if name not in _RUNS_OWN} | shared[part]
        for part in ("labels", "annotations")
    }


def _sized_for_all(runs: Sequence[Run]) -> EvalRunStatus:
    """The disk holds the next checkpoint beside the present one."""
    status = runs[0].status
    sizes = [run.status.plan.size for run in runs if run.status.plan and run.status.plan.size]
    if not (status.plan and sizes):
        return status
    largest = max(sizes, key=lambda size: size.weight_bytes + size.kv_cache_bytes)
    size = largest.model_copy(update={"download_bytes": 2 * max(each.download_bytes for each in sizes)})
    return status.model_copy(update={"plan": status.plan.model_copy(update={"size": size})})


def _bookings(runs: Sequence[Run], pod: Json) -> str:
    upcoming = [*(run.spec.model for run in runs[1:]), None]
    (container,) = pod["containers"]
    patched = Pod.model_construct(
        env=container["env"], volumes=pod["volumes"], volume_mounts=container["volumeMounts"]
    )
    owns_downloads = all(
        run.spec.model and sizing.downloads_to_the_node(patched, run.spec.model) for run in runs
    )
    bookings = (
        Booking(
            run=run.manifest,
            execution_id=str(run.status.execution_id),
            upcoming=model,
            owns_downloads=owns_downloads,
        )
        for run, model in zip(runs, upcoming, strict=True)
    )
    return "".join(each.model_dump_json(exclude_defaults=True) + "\n" for each in bookings)
