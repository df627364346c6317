"""What prepare keeps in the plan, so that scoring needs neither the hub nor includePath."""

import base64
import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from evalrun.core.errors import InvalidInput
from evalrun_api.base import Record
from evalrun_api.provenance import Setup

MOST_BYTES = 2**24


class PlannedMetric(Record):
    name: str
    aggregate: str
    lower_is_better: bool
    bounds: tuple[float, float] | None = None


class State(Record):
    format_version: Literal[1] = 1
    release: str
    """Of lm-eval."""
    files: str
    """A zip in base64: what was read from includePath, NLTK's data, and the hub's metric scripts."""
    unpacked_at: str | None = None
    """The score stage tells its workers where the files lie."""
    first_docs: str
    """JSON: one for each task, in the order of their making. lm-eval learns a task's shape from it."""
    metrics: list[PlannedMetric]
    is_chat: bool
    runs_code: bool
    samples_replies: bool = False
    warnings: tuple[str, ...] = ()
    """Only in a plan of version 0.2.0."""
    setup: Setup = Setup()


def packed(files: Mapping[str, Path]) -> str:
    if sum(path.stat().st_size for path in files.values()) > MOST_BYTES:
        largest = max(files, key=lambda name: files[name].stat().st_size)
        raise InvalidInput(
            f"The files that the task reads beside its dataset take over {MOST_BYTES >> 20} MiB, too much to "
            f"keep in the plan. The largest is {largest}. Read such data in custom_dataset.",
            "InvalidData",
        )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, path in sorted(files.items()):
            archive.write(path, name)
    return base64.b64encode(buffer.getvalue()).decode()


def unpack(files: str, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(files))) as archive:
        archive.extractall(folder)


def as_json(value: Any) -> str:
    """NaN stays. An array becomes a list, and whatever else JSON lacks, such as a date, its text."""
    return json.dumps(value, default=lambda each: each.tolist() if hasattr(each, "tolist") else str(each))


def strict(text: str) -> Any:
    """For samples.jsonl, which has null for NaN."""
    return json.loads(text, parse_constant=lambda _: None)
