"""An environment opens with files and limits, runs commands, and closes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from evalrun.sandbox.protocol import ExecutionResult, ResourceLimits


class Environment(Protocol):
    """It keeps its state between commands. For one thread at a time; `interrupt` may come from any."""

    def run(self, command: str) -> ExecutionResult:
        """A fault is never the command's own doing, and after one the environment is of no more use."""

    def interrupt(self) -> None:
        """Makes a waiting `run` return."""

    def close(self) -> None: ...


class Provider(Protocol):
    def open(self, files: Mapping[str, Path], limits: ResourceLimits) -> Environment:
        """Its folder starts with a copy of each file, under its name. `limits` hold for each command."""

    def close(self) -> None: ...
