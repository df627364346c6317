"""One process for the infer stages of a fleet's runs on this machine."""

import contextlib
import subprocess

from evalrun.launch import stage_process
from evalrun.launch.stage_process import StageProcess
from evalrun.plan.execution import Execution, Reporter
from evalrun_api import reports
from evalrun_api.booking import SHARE_STAGE, Booking
from evalrun_api.model import Model


class SharedEngine:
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
