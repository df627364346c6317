"""What a worker is asked to do, one job for each stage."""

import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from evalrun.core.errors import EvalrunError, RunFailed
from evalrun.evaluators.inspect_ai.process import FAILED, TASK_FOLDER
from evalrun.evaluators.inspect_ai.worker import description, feed, isolation, loader, metrics, provider

_NOT_HIDDEN = "the task's tools could read files with credentials, since this system has no Landlock."


def serve(connection: Connection) -> None:
    """It ends the process."""
    try:
        environment, cwd, sys.path, folder, source, job, arguments = connection.recv()
        os.environ.clear()
        # Inspect's own cache knows our models by one name, so it must not outlive this task.
        os.environ.update(
            environment, INSPECT_CACHE_DIR=folder, INSPECT_LOG_DIR=folder, INSPECT_DISPLAY="none"
        )
        os.chdir(cwd)
        inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_listen, args=(connection, inbox.put), daemon=True).start()
        # Python's cache misses an edit that keeps a file's size within one second.
        sys.dont_write_bytecode = True
        loaded = loader.load(source, Path(folder, TASK_FOLDER), arguments.pop("code", None))
        if job == "describe":
            connection.send(description.describe(loaded, source.pass_env, **arguments))
            return
        blind = isolation.hide_files(isolation.drop_variables(source.pass_env), folder)
        loaded.opened.blind = blind or set()
        provider.notes += [_NOT_HIDDEN] * (blind is None)
        if job == "measure":
            connection.send(metrics.measure(loaded, **arguments))
        else:
            feed.serve(loaded, inbox, connection.send, **arguments)
    except EvalrunError as error:
        connection.send(error)
    except Exception as error:
        traceback.print_exc()
        connection.send(RunFailed(f"The task failed: {loader.explained(error)}", FAILED))
    finally:
        _end()


def _listen(connection: Connection, put: Callable[[Any], None]) -> None:
    try:
        while True:
            put(connection.recv())
    finally:
        _end()


def _end() -> NoReturn:
    try:
        sys.stdout.flush()
    finally:
        os._exit(0)
