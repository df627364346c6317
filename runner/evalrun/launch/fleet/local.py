"""Running a fleet on this machine: one scan, then its runs one after another."""

import contextlib
import logging
import subprocess
from collections.abc import Callable
from contextlib import closing
from typing import Literal

from evalrun.core.errors import EvalrunError, InvalidInput
from evalrun.launch import stage_process
from evalrun.launch.fleet import paired_tests, scanner
from evalrun.launch.joint_caps import FleetPass
from evalrun.launch.stage_process import RunStage, StageProcess
from evalrun.plan import api_keys
from evalrun.plan.execution import Execution, Reporter
from evalrun.results import digest
from evalrun_api import reports
from evalrun_api.base import Record
from evalrun_api.booking import SHARE_STAGE, Booking
from evalrun_api.fleet import leaderboard
from evalrun_api.fleet.checkpoints import CheckpointsStatus
from evalrun_api.fleet.expansion import Expansion, Member, Standing
from evalrun_api.fleet.scan import ScanOrder, after_scan
from evalrun_api.fleet.spec import EvalFleet
from evalrun_api.fleet.status import Place
from evalrun_api.model import Model
from evalrun_api.spec import EvalRun, Metadata
from evalrun_api.summary import Summary

log = logging.getLogger(__name__)


class RunFailure(Record):
    reason: str
    message: str
    is_invalid_input: bool


class FleetSummary(Record):
    format_version: Literal[1] = 1
    runs: dict[str, Summary]
    """By the name of the run."""
    failures: dict[str, RunFailure]
    leaderboard: list[Place]
    ranked_by: list[str]

    @property
    def is_blocked(self) -> bool:
        return any(summary.is_blocked for summary in self.runs.values())


def run(fleet: EvalFleet, run_one: Callable[[EvalRun, RunStage], Summary]) -> FleetSummary:
    """One run's failure stops only those that need it as their baseline model."""
    record = find_checkpoints(fleet)
    summaries: dict[str, Summary] = {}
    failures: dict[str, RunFailure] = {}
    ended: dict[str, Standing] = {}
    if not (members := Expansion(fleet, record).members()):
        raise _nothing_to_run(fleet, record)
    api_keys.check_apart([(each.spec.model, each.spec.judge) for each in members])
    this_pass = FleetPass(fleet)

    def attempt(member: Member) -> None:
        try:
            if broken := next((name for name in member.spec.baseline_runs if name in failures), None):
                raise EvalrunError(f"Its baseline {broken} failed.", "BaselineFailed")
            manifest = this_pass.including(manifest_of(fleet, member))
            summaries[member.name] = run_one(manifest, engine.run_stage)
            this_pass.keep(manifest)
        except EvalrunError as error:
            is_invalid = isinstance(error, InvalidInput)
            failures[member.name] = RunFailure(
                reason=error.reason, message=error.message, is_invalid_input=is_invalid
            )

    with closing(SharedEngine(fleet.spec.runs_per_engine)) as engine:
        engine.expect(members[0].spec.model)
        for index in range(len(members)):
            member, *later = Expansion(fleet, record, ended=ended).members()[index:]
            engine.upcoming = later[0].spec.model if later else None
            attempt(member)
            summary = summaries.get(member.name)
            ended[member.name] = (
                Standing(True, summary.is_blocked, digest.of(summary).scores) if summary else Standing(False)
            )
    entrants = [(_place(name, each), digest.of(each).scores) for name, each in summaries.items()]
    whole = {name: each.uri for name, each in summaries.items() if not each.stopped_early}
    if rating := Expansion(fleet).rating(whole):
        attempt(rating)
    this_pass.end({each.reason for each in failures.values()})
    board = leaderboard.rank(fleet.spec.template.evaluators, entrants)
    if order := leaderboard.to_test(fleet.spec, board, {name: each.uri for name, each in summaries.items()}):
        board = board.tested(paired_tests.run(order).tests)
    return FleetSummary(
        runs=summaries, failures=failures, leaderboard=board.places, ranked_by=board.ranked_by
    )


def find_checkpoints(fleet: EvalFleet) -> CheckpointsStatus | None:
    """Nothing watches for more, so the newest is the final one."""
    if fleet.spec.checkpoints is None:
        return None
    record = CheckpointsStatus(source="")
    scanned = scanner.scan(ScanOrder(spec=fleet.spec, record=record, newest_is_final=True))
    for waiting in scanned.waiting:
        log.warning("Step %d is not evaluated: %s", waiting.step, waiting.message)
    return after_scan(record, scanned, "")


def manifest_of(fleet: EvalFleet, member: Member) -> EvalRun:
    metadata = Metadata(name=member.name, namespace=fleet.metadata.namespace)
    head = {"apiVersion": fleet.api_version, "kind": "EvalRun", "metadata": metadata}
    return EvalRun.model_validate(head | {"spec": member.spec.model_dump(exclude_defaults=True)})


def _place(name: str, summary: Summary) -> Place:
    model, step = summary.provenance.model, summary.provenance.step
    return Place(
        model=model.name if model else name,
        step=step,
        run=name,
        blocked=summary.is_blocked,
        stopped_early=summary.stopped_early,
    )


def _nothing_to_run(fleet: EvalFleet, record: CheckpointsStatus | None) -> InvalidInput:
    assert record
    assert fleet.spec.checkpoints
    if record.waiting:
        return InvalidInput(
            f"No checkpoint can be evaluated. {record.waiting[0].message}", record.waiting[0].reason
        )
    watched = fleet.spec.checkpoints
    advice = f"Check checkpoints.pattern ({watched.pattern}) and evalInterval."
    return InvalidInput(f"No checkpoint is due in {watched.uri}. {advice}", "NoCheckpoint")


class SharedEngine:
    """One process for the infer stages of a fleet's runs on this machine."""

    def __init__(self, most_runs: int) -> None:
        self.upcoming: Model | None = None
        """The model of the next run."""
        self._most_runs, self._runs = most_runs, 0
        self._process: StageProcess | None = None
        self._latest: Execution | None = None

    def expect(self, model: Model | None) -> None:
        """Starts the process that `model` would need, so that it gets ready while prepare works."""
        if model and self._shares(model):
            self._started()

    def run_stage(self, stage: reports.StageName, execution: Execution, report: Reporter) -> None:
        model = execution.model("judge" if stage == "judge" else "model")
        if stage == "infer" and self._shares(model):
            self._book(execution, report)
            return
        if not model.endpoint:  # a judge needs the memory
            self.close()
        stage_process.run(stage, execution, report)

    def close(self) -> None:
        process, execution = self._process, self._latest
        self._process, self._latest, self._runs = None, None, 0
        if process:
            with contextlib.suppress(BrokenPipeError), process.popen:
                if not execution:
                    process.popen.kill()
                elif process.popen.returncode is None:
                    process.stop(execution)

    def _shares(self, model: Model) -> bool:
        return not model.endpoint and self._most_runs > 1

    def _started(self) -> StageProcess:
        if self._process and (self._runs == self._most_runs or self._process.popen.poll() is not None):
            self.close()
        command = ["evalrun-stage", SHARE_STAGE, "/dev/stdin", "none", "1"]  # each booking has its own id
        self._process = self._process or StageProcess("infer", command, subprocess.PIPE)
        return self._process

    def _book(self, execution: Execution, report: Reporter) -> None:
        process = self._started()
        self._latest, self._runs = execution, self._runs + 1
        upcoming = None if self.upcoming is None or self.upcoming.endpoint else self.upcoming
        booking = Booking(run=execution.run, execution_id=execution.id, upcoming=upcoming)
        with contextlib.suppress(BrokenPipeError):  # following it tells why it ended
            print(booking.model_dump_json(ensure_ascii=True), file=process.popen.stdin, flush=True)
        process.follow(execution, report)
