"""Environments on this machine: sandboxed interpreters, whose commands are Python."""

import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from evalrun.environments.protocol import Environment, Provider
from evalrun.sandbox import client, protocol
from evalrun.sandbox.protocol import ExecutionResult, ResourceLimits


class LocalEnvironment(Environment):
    def __init__(self, connection: socket.socket, files: Mapping[str, Path], limits: ResourceLimits) -> None:
        connection.settimeout(limits.wall_seconds + client.GRACE_SECONDS)
        self._connection = connection
        self._stream = cast(IO[bytes], connection.makefile("rwb"))
        self._unsent = [({name: str(path) for name, path in files.items()}, *limits)]

    def run(self, command: str) -> ExecutionResult:
        messages, self._unsent = [*self._unsent, (command,)], []
        try:
            for message in messages:
                protocol.send(self._stream, message)
            return ExecutionResult(*protocol.receive(self._stream))
        except (EOFError, OSError) as error:
            return ExecutionResult(
                "fault", f"the sandbox stopped answering ({type(error).__name__}: {error})"
            )

    def interrupt(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.interrupt()
        with suppress(OSError):
            self._stream.close()
        self._connection.close()


class LocalProvider(Provider):
    """`modules` are loaded once for all its environments, while the caller goes on."""

    def __init__(
        self,
        confined: bool = True,
        modules: Sequence[str] = (),
        interpreter: Sequence[str] = (sys.executable,),
    ) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="evalrun-sessions-", ignore_cleanup_errors=True)
        arguments = client.server_arguments("session_server", self._folder.name, confined)
        self._command = [*interpreter, *arguments, *modules]
        self._lock = threading.Lock()
        self._start()

    def open(self, files: Mapping[str, Path], limits: ResourceLimits) -> Environment:
        ours, theirs = socket.socketpair()
        with self._lock, theirs, suppress(OSError):  # the first command reports it
            if self._server.poll() is not None:
                self._control.close()
                self._start()
            socket.send_fds(self._control, [b"\0"], [theirs.fileno()])
        return LocalEnvironment(ours, files, limits)

    def close(self) -> None:
        self._control.close()
        with suppress(subprocess.TimeoutExpired):
            self._server.wait(client.CLOSING_SECONDS)
        self._server.kill()
        self._server.wait()
        self._folder.cleanup()

    def _start(self) -> None:
        self._control, theirs = socket.socketpair()
        self._control.settimeout(client.GRACE_SECONDS)
        with theirs:
            self._server = subprocess.Popen(
                self._command,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=client.environment() | {"HOME": self._folder.name},
                cwd="/",
                start_new_session=True,
            )
