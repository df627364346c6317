"""A shard's further pods. Each runs its part of the engine until the leader leaves."""

import logging
import os
import queue
import socket
import sys
import threading
import time
from contextlib import closing, suppress
from multiprocessing import get_context
from multiprocessing.connection import Connection as Pipe
from pkgutil import resolve_name
from typing import Any

from evalrun.core import parent_process, watchdog
from evalrun.core.errors import Unavailable
from evalrun.engines.base import EngineConfig
from evalrun.models import pinning
from evalrun.plan.execution import Execution
from evalrun.plan.format import Plan
from evalrun.stages.nodes.meeting import STEPS_TO_MEET, Connection, Meeting, end_this_pod
from evalrun_api import reports

log = logging.getLogger(__name__)
_GONE = "The first pod of this shard has ended, so this one does too."
_ROUND_SECONDS, _CONNECT_SECONDS = 1, 15
_PROCESSES = get_context("spawn")


def run(execution: Execution, plan: Plan, meeting: Meeting, rank: int, address: str) -> None:
    with watchdog.on("the shard's first pod"):
        leader = _join(meeting, rank, STEPS_TO_MEET * execution.spec.stall_seconds)
    if leader is None:
        return
    orders, is_ready = queue.Queue[dict[str, Any] | None](), threading.Event()
    threading.Thread(target=_listen, args=(leader, orders, is_ready), daemon=True).start()
    pinned, part = plan.pinned("model"), None
    try:
        with closing(leader):  # first, so that the leader knows why its engine then fails
            with watchdog.on("the model's files to download"):
                storage, model = execution.model_storage("model"), execution.model("model")
                config = pinning.engine_config(storage, model, pinned, execution.gpus("model"))
            part = _Part(str(pinned.engine_description.follower), config, rank, address)
            is_ready.set()
            leader.send(ready=True)
            _obey(leader, orders, part)
    finally:
        is_ready.set()
        if part:
            part.stop()
    if not meeting.is_over():
        log.info(_GONE)
        sys.exit(reports.EXIT_TERMINATED)


def _join(meeting: Meeting, rank: int, patience: float) -> Connection | None:
    """None if the shard is finished."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        if invitation := meeting.read():
            if invitation.is_over:
                return None
            with suppress(OSError):  # an earlier leader's
                leader = Connection(
                    socket.create_connection((invitation.address, invitation.port), _CONNECT_SECONDS)
                )
                leader.send(rank=rank, token=invitation.token)
                if leader.receive() == {"welcome": invitation.token}:
                    leader.socket.settimeout(None)
                    return leader
                leader.close()
        time.sleep(_ROUND_SECONDS)
    raise Unavailable(
        f"Node {rank} did not reach its shard's first pod within {patience} s. The pods need room at the "
        "same time, and a network between them.",
        "NodesMissing",
    )


def _listen(
    leader: Connection, orders: "queue.Queue[dict[str, Any] | None]", is_ready: threading.Event
) -> None:
    while (message := leader.receive()) is not None:
        if "ping" in message:
            leader.send(pong=True)
        else:
            orders.put(message)
    orders.put(None)
    if not is_ready.is_set():
        end_this_pod(_GONE)


def _obey(leader: Connection, orders: "queue.Queue[dict[str, Any] | None]", part: "_Part") -> None:
    start = None
    while True:
        with suppress(queue.Empty):
            if (order := orders.get(timeout=_ROUND_SECONDS)) is None:
                return
            if start:
                part.stop()
            if start := order["start"] if order["arguments"] else None:
                part.start(order["arguments"])
        if start and (failure := part.failure()):
            leader.send(start=start, failure=failure)
            part.stop()
            start = None


class _Part:
    """The engine's part on this node, in a process of its own, which gives the GPUs back whole."""

    def __init__(self, implementation: str, config: EngineConfig, rank: int, address: str) -> None:
        self._arguments = implementation, config, rank, address, os.getpid()
        self._spawn()

    def start(self, arguments: dict[str, Any]) -> None:
        if self._pipe.closed:
            self._spawn()
        with suppress(OSError):  # it has died, which `failure` tells
            self._pipe.send(arguments)

    def failure(self) -> str | None:
        try:
            if self._pipe.poll():
                return str(self._pipe.recv())
        except (EOFError, OSError):
            self._process.join(_ROUND_SECONDS)
        return None if self._process.is_alive() else f"its process ended with code {self._process.exitcode}"

    def stop(self) -> None:
        """Its workers end when they lose it."""
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _spawn(self) -> None:
        self._pipe, far = _PROCESSES.Pipe()
        with far:
            self._process = _PROCESSES.Process(target=_serve, args=(*self._arguments, far))
            self._process.start()


def _serve(
    implementation: str, config: EngineConfig, rank: int, address: str, parent: int, pipe: Pipe
) -> None:
    parent_process.hold(parent)
    pipe.send(resolve_name(implementation)(config, rank, address, pipe.recv))
