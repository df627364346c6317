"""Which of a fleet's runs start now, and which wait for their turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evalrun_api.fleet.expansion import Member
from evalrun_operator.fleet.resource import Fleet
from evalrun_operator.objects import Json
from evalrun_operator.run import baselines, booking
from evalrun_operator.run.resource import Run


@dataclass
class Schedule:
    write: list[Json] = field(default_factory=list)
    """EvalRuns to create, or to replace where they have a resourceVersion."""
    queued: list[str] = field(default_factory=list)
    running: list[str] = field(default_factory=list)
    paused: list[str] = field(default_factory=list)
    """Runs that have begun, and are suspended or wait for a baseline."""
    ended: list[Run] = field(default_factory=list)
    at_work: int = 0
    """Runs that take up one of maxConcurrent's slots already."""

    @property
    def failed(self) -> list[Run]:
        return [run for run in self.ended if run.ended == "Failed"]

    @property
    def is_progressing(self) -> bool:
        """A run that waits for a failed baseline gets nowhere by itself."""
        return bool(self.queued or self.running or (self.paused and not self.failed))


def assign(fleet: Fleet, members: Sequence[Member], runs: Mapping[str, Run], taken: int = 0) -> Schedule:
    """`taken` is how many slots shared engines have."""
    schedule = Schedule(at_work=sum(_is_running(runs.get(member.name)) for member in members))
    free = fleet.spec.max_concurrent - schedule.at_work - taken
    for member in members:
        run = runs.get(member.name)
        if run and _is_as_wanted(fleet, member, run):
            _keep(schedule, run)
        elif (
            fleet.spec.suspend or (free <= 0 and not _is_running(run)) or _precedes_baseline(member, schedule)
        ):
            schedule.queued.append(member.name)
        else:
            free -= not _is_running(run)
            schedule.running.append(member.name)
            schedule.write.append(fleet.run_body(member, run))
    if fleet.spec.suspend:
        unfinished = (run for m in members if (run := runs.get(m.name)) and not run.ended)
        schedule.write += [_suspended(run) for run in unfinished if not run.spec.suspend]
    return schedule


def _is_as_wanted(fleet: Fleet, member: Member, run: Run) -> bool:
    """A checkpoint may be gone by now, so its results stand. Only an edit tries a failed one again."""
    if (
        member.checkpoint
        and member.checkpoint.ended
        and (run.ended == "Succeeded" or fleet.gave_template_to(run))
    ):
        return True
    is_suspended = run.spec.suspend and (fleet.spec.suspend or bool(run.ended))
    wanted, given = member.spec.model_dump() | {"suspend": is_suspended}, run.spec.model_dump()
    # Another step as its baseline can wait until the model has answered, so that no engine is restarted.
    is_answering = member.checkpoint and not run.ended and run.status.stage == "infer"
    if is_answering and fleet.gave_template_to(run) and not any(gate.stop_early for gate in run.spec.gates):
        wanted["gates"] = given["gates"]
    return given == wanted


def _keep(schedule: Schedule, run: Run) -> None:
    if run.ended:
        schedule.ended.append(run)
    else:
        (schedule.running if _is_running(run) or booking.waits(run) else schedule.paused).append(run.key.name)


def _is_running(run: Run | None) -> bool:
    """One that waits for its baseline or for an engine has no pod, and must leave its slot to those."""
    if run is None or run.ended or run.spec.suspend or booking.waits(run):
        return False
    ready = run.condition("Ready")
    return not (ready and ready.reason == baselines.WAITING and ready.observed_generation == run.generation)


def _precedes_baseline(member: Member, schedule: Schedule) -> bool:
    """It would be compared with the result that its baseline is about to replace."""
    return any(name in schedule.queued for name in member.spec.baseline_runs)


def _suspended(run: Run) -> Json:
    return run.body | {"spec": run.body["spec"] | {"suspend": True}}
