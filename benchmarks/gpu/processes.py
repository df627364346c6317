"""Runs one part under a time limit, so that a crash or a hang is a row of the table and not the end."""

import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from benchmarks.gpu import records
from benchmarks.gpu.records import Check, Record

GRACE_SECONDS = 2


def run(
    name: str,
    command: Sequence[str | Path],
    environment: Mapping[str, str],
    output: Path,
    seconds: float,
    may_lapse: bool = False,
) -> list[Record]:
    """The records that `command` wrote to `output`, and a failed check unless it ended well.

    With `may_lapse`, running out of time is no failure.
    """
    lapsed = Check(name, "skipped", f"no time was left; run it alone, with CHECK={name}")
    log = output.with_suffix(".log")
    output.write_text("")
    log.write_text("")
    if seconds <= 0:
        return [lapsed if may_lapse else replace(lapsed, result="FAILED")]
    status = _exit_status(command, environment, log, seconds)
    # A process that is killed may leave half a line.
    found = [records.loads(line) for line in output.read_text().split("\n")[:-1]]
    if status is None:
        found.append(
            lapsed if may_lapse else Check(name, "FAILED", f"stopped at its limit of {seconds:.0f} s")
        )
    elif status or not found:
        found.append(Check(name, "FAILED", f"exit status {status}: {_last_error(log)}"))
    return found


def _exit_status(
    command: Sequence[str | Path], environment: Mapping[str, str], log: Path, seconds: float
) -> int | None:
    with log.open("a") as file:
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file, process_group=0
        )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        return None
    finally:
        # vLLM's workers would outlive their parent and keep the GPU's memory from the next part.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)


def _last_error(log: Path) -> str:
    text = log.read_text(errors="replace").strip()
    raised = re.findall(r"^Traceback .*\n(?: .*\n)+(.+)", text, re.MULTILINE)
    return (raised[-1] if raised else text.rpartition("\n")[2])[:300] or "it printed nothing"
