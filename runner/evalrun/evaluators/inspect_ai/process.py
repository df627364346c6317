"""A task's own process.

Inspect runs one task at a time, and takes over the event loop, the logging and the working folder. Importing
it takes seconds, so one process does that, and forks for each task.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from multiprocessing import Pipe
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from evalrun.core import extras
from evalrun.core.errors import EvalrunError, RunFailed
from evalrun.evaluators.inspect_ai import credentials
from evalrun.evaluators.inspect_ai.source import Source

if TYPE_CHECKING:
    from evalrun.tasks.protocol import TaskFiles

FAILED = "TaskFailed"
TASK_FOLDER = "task"


class Worker:
    """Loads the task, and then does one of the jobs in worker/jobs.py."""

    def __init__(self, source: Source, files: "TaskFiles", job: str, **arguments: Any) -> None:
        extras.require("inspect", ("inspect_ai",), "A task of Inspect")
        self._task = source.task
        self._folder = tempfile.TemporaryDirectory(prefix="evalrun-inspect-", ignore_cleanup_errors=True)
        if source.is_remote:  # a copy for each process, since a task may write in its folder
            shutil.copytree(files.folder, Path(self._folder.name, TASK_FOLDER))
        self._connection, theirs = Pipe()
        with theirs:
            socket.send_fds(_forker(), [b"."], [theirs.fileno()])
        with suppress(ConnectionError):  # `receive` tells why
            self.send((dict(os.environ), os.getcwd(), sys.path, self._folder.name, source, job, arguments))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, message: Any) -> None:
        self._connection.send(message)

    def has_news(self, seconds: float) -> bool:
        return self._connection.poll(seconds)

    def receive(self) -> Any:
        try:
            message = self._connection.recv()
        except (EOFError, ConnectionError):
            message = RunFailed(f"The process of the task {self._task} died; its output is above.", FAILED)
        if isinstance(message, EvalrunError):
            raise message
        return message

    def kill(self, pid: int) -> None:
        """For one that hangs so that it cannot see its connection end."""
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    def close(self) -> None:
        """The process ends when its connection does."""
        self._connection.close()
        self._folder.cleanup()


def _forker() -> socket.socket:
    process, ours = _started(os.getpid())
    if process.poll() is not None:
        _started.cache_clear()
        _, ours = _started(os.getpid())
    return ours


@cache
def _started(parent: int) -> tuple["subprocess.Popen[bytes]", socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", "-m", f"{__package__}.worker", str(theirs.fileno())]
        # What a task prints must not mix with a summary on stdout, and Ctrl-C is for this process.
        process = subprocess.Popen(
            command,
            env=credentials.without(os.environ),  # /proc shows what a process started with for good
            stdin=subprocess.DEVNULL,
            stdout=2,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    return process, ours
