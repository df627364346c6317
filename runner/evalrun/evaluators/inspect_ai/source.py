"""Where a task's code is, and what the plan keeps of it."""

import base64
import shutil
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from evalrun.core.errors import InvalidInput
from evalrun.storage import NotFound, Storage, uris
from evalrun_api.base import Record
from evalrun_api.inspect_task import Inspect, file_of

MOST_FOLDER_BYTES = 2**24


class Source(Record):
    task: str
    args: dict[str, Any] = Field(default={})
    files: dict[str, str] = Field(default={})
    """Only in version 1, which kept a remote task's folder here, in base64."""
    pass_env: list[str] = Field(default=[])

    @property
    def is_remote(self) -> bool:
        """Then its folder is among the plan's files. A path is read where it is."""
        return bool(uris.scheme(file_of(self.task) or ""))

    def local_name(self, folder: Path) -> str:
        """The task as Inspect names it on this machine. `folder` has a copy of the plan's files."""
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(base64.b64decode(content))
        return str(folder / self.task.rpartition("/")[2]) if self.is_remote else self.task


class State(Record):
    """What prepare leaves for the later stages."""

    format_version: Literal[1, 2] = 2
    source: Source
    code: dict[str, str]
    """The hash of each file of the task's own that it read, so that all stages run the same task."""
    name: str
    """Of the driver, within this plan."""
    config: dict[str, Any]
    """The task's GenerateConfig, with the manifest's settings."""
    ratios: list[str] = Field(default=[])
    joint: list[str] = Field(default=[])
    """The metrics that are a weighted mean of the rows' values, and those that are no mean at all."""
    bounds: dict[str, tuple[float, float]] = Field(default={})
    time_limit: int | None = None
    is_sampled: bool = False


def pin(storage: Storage, given: Inspect, target: Path) -> Source:
    """A remote task's folder is copied to `target`."""
    file, source = file_of(given.task), Source(task=given.task, args=given.args, pass_env=given.pass_env)
    if file and not storage.exists(file):
        raise NotFound(f"There is no task file {uris.shown(file)}.", "TaskNotFound")
    if not file or not source.is_remote:
        return source
    folder, size = uris.parent(file), 0
    is_listed = uris.scheme(file) not in ("http", "https")
    for uri in (each.uri for each in storage.walk(folder)) if is_listed else [file]:
        name = uris.below(folder, uri)
        if any(part in ("", "..", "__pycache__") for part in name.split("/")):
            continue
        with storage.local_copy(uri) as copy:
            if (size := size + copy.stat().st_size) > MOST_FOLDER_BYTES:
                raise InvalidInput(
                    f"{uris.shown(folder)} holds more than {MOST_FOLDER_BYTES >> 20} MiB. A task's folder "
                    "is copied into the plan. Give the task a folder of its own, and name large data by URI.",
                    "InvalidSpec",
                )
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(copy, target / name)
    return source
