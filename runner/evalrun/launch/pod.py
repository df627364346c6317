"""`evalrun-stage`: one stage in a process of its own, as a pod runs it. See evalrun_api.reports."""

import argparse
import contextlib
import logging
import os
import signal
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path
from typing import TypeVar, get_args

from evalrun import engines
from evalrun.core import gc_tuning, parent_process, watchdog
from evalrun.core.errors import EvalrunError, InvalidInput, Unavailable
from evalrun.launch import suites
from evalrun.launch.stage_process import WAIT_FLAG
from evalrun.plan.execution import Execution, Reporter
from evalrun.stages import failures
from evalrun_api import reports
from evalrun_api.base import Record
from evalrun_api.booking import SHARE_STAGE
from evalrun_api.spec import EvalRun

_TERMINATION_BYTES = 4000
_ORPHAN_SECONDS = 5
Manifest = TypeVar("Manifest", bound=Record)


def main() -> int:
    parser = argparse.ArgumentParser(prog="evalrun-stage", description="Runs one stage for the operator.")
    others = [SHARE_STAGE, "scan", "notify", "compare"]
    parser.add_argument("stage", choices=[*get_args(reports.StageName), *others])
    parser.add_argument("manifest", type=Path)
    parser.add_argument("execution_id")
    parser.add_argument("shards", type=int)
    parser.add_argument(WAIT_FLAG, dest="waits", action="store_true", help="begin once stdin gives a line")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger("evalrun").setLevel(logging.INFO)
    gc_tuning.skip_at_exit()
    _end_when_told()
    _trust_private_ca()

    def report(message: reports.Report) -> None:
        _print(arguments.execution_id, message)

    def begin_booking(execution_id: str) -> Reporter:
        arguments.execution_id = execution_id
        return partial(_print, execution_id)

    def give_up(seconds: float) -> None:
        """The main thread is stuck. The store's own thread has written what was finished."""
        message = f"The engine did nothing for {seconds:g} s. If it is only slow, raise spec.stallSeconds."
        os._exit(_fail(Unavailable(message, reports.ENGINE_STALLED), report))

    watchdog.watch(lambda message: report(reports.Waiting(message=message)), give_up)
    try:
        if arguments.stage == "scan":
            _scan(arguments.manifest, report)
        elif arguments.stage == SHARE_STAGE:
            from evalrun.launch import share

            with arguments.manifest.open(encoding="utf-8") as bookings:
                share.run(bookings, begin_booking)
        elif arguments.stage == "notify":
            _notify(arguments.manifest, report)
        elif arguments.stage == "compare":
            _compare(arguments.manifest, report)
        else:
            execution = Execution(_manifest(EvalRun, arguments.manifest), arguments.execution_id)
            if arguments.waits and not _import_and_wait(execution):
                return reports.EXIT_TERMINATED
            with failures.recorded(execution):
                run_stage(arguments.stage, suites.pinned(execution), arguments.shards, report)
            if arguments.waits:  # the run need not wait while the weights are freed
                report(reports.BookingEnded())
    except EvalrunError as error:
        return _fail(error, report)
    except OSError as error:  # a full disk, or a local run that is gone
        return _fail(Unavailable(f"{error.strerror or error}: {error.filename or ''}", "SystemError"), report)
    except KeyboardInterrupt:
        return reports.EXIT_TERMINATED
    return 0


def _import_and_wait(execution: Execution) -> bool:
    """False if the local run is gone."""
    from evalrun.stages import infer  # noqa: F401

    with contextlib.suppress(EvalrunError):  # the stage says it again, if it needs the engine
        engines.implementation(engines.choose(execution.model("model"), execution.gpus("model")).name)
    return bool(sys.stdin.readline())


def _print(execution_id: str, message: reports.Report) -> None:
    sys.stdout.write("".join(f"{line}\n" for line in reports.encode(execution_id, message)))
    sys.stdout.flush()


def _end_when_told() -> None:
    """On SIGTERM, and in a local run when `evalrun run` is gone."""
    is_ending = threading.Event()

    def unwind(*_: object) -> None:
        # Unwinding stores what is finished. The exit code must not be 0, which would complete the shard.
        if not is_ending.is_set():
            is_ending.set()
            sys.exit(reports.EXIT_TERMINATED)

    def end_with_workers() -> None:
        if not is_ending.is_set():
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(_ORPHAN_SECONDS)
        os.killpg(os.getpid(), signal.SIGKILL)

    signal.signal(signal.SIGTERM, unwind)
    if parent := os.environ.pop(parent_process.PARENT_VARIABLE, None):
        parent_process.hold(int(parent), end_with_workers)


def _trust_private_ca() -> None:
    """Beside the public ones, for each library that reads a variable of its own."""
    if pem := os.environ.get(reports.CA_BUNDLE):
        import certifi

        with tempfile.NamedTemporaryFile("w", suffix=".pem", delete=False) as bundle:
            bundle.write(f"{certifi.contents()}\n{pem}")
        os.environ.update(
            dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE"), bundle.name)
        )


def _manifest(kind: type[Manifest], path: Path) -> Manifest:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValueError as error:
        message = f"This runner cannot read the spec; is its image older than the operator? {error}"
        raise InvalidInput(message, "InvalidSpec") from error


def _scan(order: Path, report: Reporter) -> None:
    from evalrun.launch.fleet import scanner
    from evalrun_api.fleet.scan import ScanOrder

    report(scanner.scan(_manifest(ScanOrder, order)))


def _compare(order: Path, report: Reporter) -> None:
    from evalrun.launch.fleet import paired_tests
    from evalrun_api.fleet.leaderboard import CompareOrder

    report(paired_tests.run(_manifest(CompareOrder, order)))


def _notify(notice: Path, report: Reporter) -> None:
    from evalrun.stages import notify
    from evalrun_api.notice import Notice

    report(notify.run(_manifest(Notice, notice)))


def run_stage(stage: reports.StageName, execution: Execution, shards: int, report: Reporter) -> None:
    # Imported singly, so that infer gets to its model sooner.
    match stage:
        case "prepare":
            from evalrun.plan import origins
            from evalrun.stages import prepare

            execution = origins.settle(execution)
            prepare.run(execution, report)
            origins.record(execution)
        case "infer" if execution.spec.nodes > 1:
            from evalrun.stages import nodes

            nodes.run(execution, report, int(os.environ["JOB_COMPLETION_INDEX"]), shards)
        case "infer":
            from evalrun.stages import infer

            infer.run(execution, report, int(os.environ.get("JOB_COMPLETION_INDEX", "0")), shards)
        case "judge":
            from evalrun.stages import judge

            judge.run(execution, report)
        case "score":
            from evalrun.stages import score

            score.run(execution, report)


def _fail(error: EvalrunError, report: Reporter) -> int:
    failed = reports.Failed(reason=error.reason, message=error.message.encode(errors="replace").decode())
    with contextlib.suppress(OSError):
        report(failed)
    while len(text := failed.model_dump_json().encode()) > _TERMINATION_BYTES:
        failed = failed.model_copy(update={"message": failed.message[: len(failed.message) * 3 // 4] + "…"})
    with contextlib.suppress(OSError):
        Path(os.environ.get("EVALRUN_TERMINATION_LOG", "/dev/termination-log")).write_bytes(text)
    if isinstance(error, Unavailable):
        return reports.EXIT_RETRY
    return reports.EXIT_INVALID if isinstance(error, InvalidInput) else reports.EXIT_PERMANENT


if __name__ == "__main__":
    sys.exit(main())
