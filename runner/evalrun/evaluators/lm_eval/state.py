"""What prepare keeps in the plan, so that scoring needs neither the hub nor includePath."""

import base64
import io
import json
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from evalrun.core.errors import InvalidInput
from evalrun.statistics import aggregates
from evalrun.tasks.protocol import MetricInfo
from evalrun_api.base import Record

MOST_BYTES = 2**24


class PlannedMetric(Record):
    name: str
    aggregate: str
    lower_is_better: bool
    bounds: tuple[float, float] | None = None

    @property
    def info(self) -> MetricInfo:
        aggregate = aggregates.BY_NAME[self.aggregate]
        is_joint = aggregate is aggregates.CORPUS
        return MetricInfo(self.name, aggregate, self.lower_is_better, is_joint, self.bounds)


class State(Record):
    format_version: Literal[1, 2] = 2
    release: str
    """Of lm-eval."""
    first_docs: str
    """JSON: one for each task, in the order of their making. lm-eval learns a task's shape from it."""
    metrics: list[PlannedMetric]
    is_chat: bool
    runs_code: bool
    samples_replies: bool = False
    warnings: tuple[str, ...] = ()
    files: str = ""
    """These two are only in version 1. The files are a zip in base64."""


def keep(files: Mapping[str, Path], folder: Path) -> None:
    """What was read from includePath, NLTK's data, and the hub's metric scripts."""
    if sum(path.stat().st_size for path in files.values()) > MOST_BYTES:
        largest = max(files, key=lambda name: files[name].stat().st_size)
        raise InvalidInput(
            f"The files that the task reads beside its dataset take over {MOST_BYTES >> 20} MiB, too much to "
            f"keep in the plan. The largest is {largest}. Read such data in custom_dataset.",
            "InvalidData",
        )
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)


def unpack(kept: State, folder: Path) -> None:
    if kept.files and not any(folder.iterdir()):
        with zipfile.ZipFile(io.BytesIO(base64.b64decode(kept.files))) as archive:
            archive.extractall(folder)


def as_json(value: Any) -> str:
    """NaN stays. An array becomes a list, and whatever else JSON lacks, such as a date, its text."""
    return json.dumps(value, default=lambda each: each.tolist() if hasattr(each, "tolist") else str(each))


def strict(text: str) -> Any:
    """For samples.jsonl, which has null for NaN."""
    return json.loads(text, parse_constant=lambda _: None)
