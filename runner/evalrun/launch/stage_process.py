"""A stage in a process of its own, which gives the GPU back whole and keeps the engine's log off stdout."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from evalrun import engines
from evalrun.core import parent_process, watchdog
from evalrun.core.errors import EvalrunError, InvalidInput, RunFailed
from evalrun.plan.execution import Execution, Reporter
from evalrun_api import reports

RunStage = Callable[[reports.StageName, Execution, Reporter], None]
"""Runs infer or judge."""
WAIT_FLAG = "--after-a-line"


def run(stage: reports.StageName, execution: Execution, report: Reporter) -> None:
    with _started(stage, execution) as process:
        process.follow(execution, report)


@contextlib.contextmanager
def ahead_of_prepare(execution: Execution) -> Iterator[RunStage]:
    """Like `run`, but infer's process starts at once, so that it imports its engine while prepare works."""
    model = execution.spec.model
    if not model or not engines.choose(model, execution.gpus("model")).imports_early:
        yield run
        return
    with _started("infer", execution, WAIT_FLAG) as process:
        signals, output = process.popen.stdin, process.popen.stdout
        assert signals
        assert output

        def run_stage(stage: reports.StageName, execution: Execution, report: Reporter) -> None:
            if signals.closed:
                output.read()  # until it has given its memory back
            if stage != "infer" or signals.closed:
                return run(stage, execution, report)
            with contextlib.suppress(BrokenPipeError), signals:  # its exit code then tells why
                signals.write("\n")
            return process.follow(execution, report)

        try:
            yield run_stage
        finally:
            if not signals.closed:
                process.popen.kill()


@contextlib.contextmanager
def _started(stage: reports.StageName, execution: Execution, *flags: str) -> Iterator["StageProcess"]:
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "manifest.json")
        manifest.write_text(execution.run.model_dump_json())
        command = [*reports.stage_command(stage, str(manifest), execution.id), *flags]
        process = StageProcess(stage, command, subprocess.PIPE if flags else subprocess.DEVNULL)
        with process.popen:
            yield process


class StageProcess:
    def __init__(self, stage: reports.StageName, command: list[str], stdin: int = subprocess.DEVNULL) -> None:
        self._stage = stage
        environment = os.environ | {
            "JOB_COMPLETION_INDEX": "0",
            "EVALRUN_TERMINATION_LOG": os.devnull,
            parent_process.PARENT_VARIABLE: str(os.getpid()),
            parent_process.PATH_VARIABLE: os.pathsep.join(map(str, sys.path)),
        }
        # In a session of its own, it hears of a Ctrl-C only from here, and its workers can be ended with it.
        self.popen = subprocess.Popen(
            [sys.executable, "-P", "-m", "evalrun.launch.pod", *command[1:]],
            env=environment,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )

    def follow(self, execution: Execution, report: Reporter) -> None:
        """Until the process ends, or the execution's booking in it. Raises what the stage failed with."""
        failure, end = None, None
        try:
            for message in self._reports(execution.id):
                if isinstance(message, reports.BookingEnded):
                    end = message
                    break
                failure = message if isinstance(message, reports.Failed) else failure
                report(message)
        except BaseException as error:
            unstored = self.stop(execution)
            if unstored and isinstance(error, KeyboardInterrupt):
                raise KeyboardInterrupt(f"The last responses may not be stored: {unstored.message}") from None
            raise
        if end and end.failure:
            raise _reported(end.failure, end.is_invalid_input)
        if not end and (code := self.popen.wait()):
            raise _reported(failure, code == reports.EXIT_INVALID) if failure else self._crash(code)

    def stop(self, execution: Execution) -> reports.Failed | None:
        """Waits while the stage stores what it has finished, unless this wait is interrupted too."""
        try:
            self.popen.terminate()
            with watchdog.on(
                f"the {self._stage} stage to store its responses in {execution.spec.output.uri}"
            ):
                last = list(self._reports(execution.id, echo=False))
            return next((each for each in reversed(last) if isinstance(each, reports.Failed)), None)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.popen.pid, signal.SIGKILL)

    def _reports(self, execution_id: str, echo: bool = True) -> Iterator[reports.Report]:
        assert self.popen.stdout
        marked = deque[str](maxlen=64)
        for line in self.popen.stdout:
            if reports.MARKER not in line:
                if echo:
                    sys.stderr.write(line)
                continue
            marked.append(line)
            for message in reports.decode(execution_id, marked):
                marked.clear()
                yield message

    def _crash(self, code: int) -> RunFailed:
        cause = "was killed, most likely for lack of memory" if code == -9 else f"ended with code {code}"
        return RunFailed(
            f"The {self._stage} stage {cause}. Its finished work is stored, and a new run goes on from there."
        )


def _reported(failure: reports.Failed, is_invalid_input: bool) -> EvalrunError:
    return (InvalidInput if is_invalid_input else RunFailed)(failure.message, failure.reason)
