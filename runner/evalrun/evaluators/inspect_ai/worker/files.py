"""The files that a task's code opens."""

import hashlib
import os
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalrun.evaluators.inspect_ai.worker import provider

INSTALLED = tuple(os.path.realpath(sysconfig.get_path(each)) for each in ("stdlib", "purelib", "platlib"))
_OF_THE_SYSTEM = (*INSTALLED, "/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/zoneinfo/")
_CODE = (".py", ".pyc")
_UNREADABLE = (
    "the task's code made a file in {}, where it cannot be read back, since credentials lie in or below "
    "that folder. A folder that is there before the run, or a temporary one, has no such limit."
)


class Opened:
    def __init__(self, home: Path | None) -> None:
        """`home` is the folder of a task in a file."""
        self._home = home
        self.read, self.written = set[str](), set[str]()
        self.blind = set[str]()
        """Folders whose new files cannot be read."""
        self._hashes: dict[str, str] = {}
        sys.addaudithook(self._note)

    def data(self, paths: set[str]) -> dict[str, str]:
        """Their hashes, by names that are the same on another machine. Code and outputs are left out."""
        found: dict[str, str] = {}
        for path in sorted(paths - self.written):
            if not path.endswith(_CODE) and os.path.isfile(path):
                with suppress(OSError):
                    self._hashes[path] = self._hashes.get(path) or content_hash(path)
                    name = f"the file {self.inside(path) or os.path.basename(path)}"
                    found[name] = found.get(name, "") + self._hashes[path]
        return found

    def inside(self, path: str) -> str | None:
        return (
            os.path.relpath(path, self._home)
            if self._home and Path(path).is_relative_to(self._home)
            else None
        )

    def _note(self, event: str, details: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(details[0], int):
            return
        path = os.path.realpath(os.fsdecode(details[0]))
        if path.startswith(_OF_THE_SYSTEM) or "-packages/" in path:
            return
        run = provider.current_run()
        if details[2] & (os.O_WRONLY | os.O_RDWR):
            self.written.add(path)
            if run and (folder := os.path.dirname(path)) in self.blind and not os.path.exists(path):
                run.notes.add(_UNREADABLE.format(folder))
            return
        self.read.add(path)
        if run and run.is_scoring:
            run.scorers_files.add(path)


def content_hash(file: str | Path) -> str:
    with open(file, "rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:32]
