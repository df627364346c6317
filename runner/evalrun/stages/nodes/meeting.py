"""How a shard's pods find each other, and learn that one of them is gone.

The leader writes its address beside the plan, so no Service and no DNS is needed. Each other pod keeps a
connection to it. When one closes, all of the shard's pods end, and the Job starts them again together.
"""

import json
import logging
import os
import signal
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from evalrun.storage import NotFound, Storage
from evalrun_api import reports
from evalrun_api.base import Record

log = logging.getLogger(__name__)
STEPS_TO_MEET = 6
"""Times spec.stallSeconds."""
_MOST_LINE_BYTES = 2**20
# A node that lost power closes nothing: after 20 s of silence, four probes 5 s apart.
_KEEPALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}
_SECONDS_TO_END = 45


class Invitation(Record):
    format_version: Literal[1] = 1
    address: str = ""
    port: int = 0
    token: str = ""
    """An address may have passed to another run's pod since it was written."""
    is_over: bool = False


@dataclass(frozen=True)
class Meeting:
    storage: Storage
    uri: str

    def read(self) -> Invitation | None:
        try:
            return Invitation.model_validate_json(self.storage.read(self.uri))
        except NotFound:
            return None

    def write(self, invitation: Invitation) -> None:
        self.storage.write(self.uri, invitation.model_dump_json().encode())

    def is_over(self) -> bool:
        return bool((invitation := self.read()) and invitation.is_over)


class Connection:
    """Lines of JSON."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket, self._lines, self._lock = connected, connected.makefile("rb"), threading.Lock()
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def send(self, **message: Any) -> None:
        """A broken connection shows in `receive`."""
        with self._lock, suppress(OSError):
            self.socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> dict[str, Any] | None:
        """None once the other side is gone, or is none of ours."""
        with suppress(OSError, ValueError, RecursionError):
            message = json.loads(self._lines.readline(_MOST_LINE_BYTES))
            return message if isinstance(message, dict) else None
        return None

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()


def end_this_pod(why: str, last_resort: int = reports.EXIT_TERMINATED) -> None:
    """From another thread. As in an eviction, finished work is stored and no retry is used up."""
    log.info("%s", why)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_SECONDS_TO_END)
    os._exit(last_resort)  # the engine waits for the other nodes where no signal reaches it
