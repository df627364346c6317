"""Where a task's code is, and what the plan keeps of it."""

import base64
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from evalrun.core.errors import InvalidInput
from evalrun.storage import NotFound, Storage, uris
from evalrun_api.base import Record
from evalrun_api.inspect_task import Inspect, file_of
from evalrun_api.provenance import Setup

MOST_FOLDER_BYTES = 2**24


class Source(Record):
    task: str
    args: dict[str, Any] = Field(default={})
    files: dict[str, str] = Field(default={})
    """A copy of a remote file's folder, in base64. A path is read where it is."""
    pass_env: list[str] = Field(default=[])

    def local_name(self, folder: Path) -> str:
        """The task as Inspect names it on this machine. A copy is unpacked into `folder`."""
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(base64.b64decode(content))
        return str(folder / self.task.rpartition("/")[2]) if self.files else self.task


class State(Record):
    """What prepare leaves for the later stages."""

    format_version: Literal[1] = 1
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
    setup: Setup = Field(default_factory=Setup)
    time_limit: int | None = None
    is_sampled: bool = False


def pin(storage: Storage, given: Inspect) -> Source:
    file, source = file_of(given.task), Source(task=given.task, args=given.args, pass_env=given.pass_env)
    if file and not storage.exists(file):
        raise NotFound(f"There is no task file {uris.shown(file)}.", "TaskNotFound")
    if not file or not uris.scheme(file):
        return source
    folder, files, size = uris.parent(file), {}, 0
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
            files[name] = base64.b64encode(copy.read_bytes()).decode()
    return source.model_copy(update={"files": files})
