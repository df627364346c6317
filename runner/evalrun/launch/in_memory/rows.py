"""Rows in memory, written under output.uri, from where they are read as any dataset is."""

import base64
import hashlib
import io
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from evalrun.core import images
from evalrun.core.errors import InvalidInput
from evalrun.storage import Storage, uris

_KINDS = "a DataFrame, a datasets.Dataset or a list of dicts"


def stored(storage: Storage, output_uri: str, rows: Any, place: str) -> dict[str, Any]:
    """The fields of a dataset that name the file. Equal rows give the same one."""
    is_arrow = _is(rows, "datasets", "Dataset")
    content, ending = (_parquet(rows), "parquet") if is_arrow else (b"".join(_lines(rows, place)), "jsonl")
    if not content:
        raise InvalidInput(f"{place} is empty.", "InvalidData")
    uri = uris.join(output_uri, "rows", f"{hashlib.sha256(content).hexdigest()[:32]}.{ending}")
    if not storage.exists(uri):
        storage.write(uri, content)
    return {"uri": uri, "format": ending, "split": None}


def _is(value: Any, package: str, kind: str) -> bool:
    """Without importing a package that the caller does not use."""
    return isinstance(value, getattr(sys.modules.get(package), kind, ()))


def _parquet(dataset: Any) -> bytes:
    from pyarrow import parquet

    parquet.write_table(dataset.with_format("arrow")[:], file := io.BytesIO())
    return file.getvalue() if len(dataset) else b""


def _lines(rows: Any, place: str) -> Iterator[bytes]:
    if _is(rows, "pandas", "DataFrame"):
        rows = _records(rows, place)
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        advice = " Choose one of its splits." if _is(rows, "datasets", "DatasetDict") else ""
        raise InvalidInput(
            f"{place} is a {type(rows).__name__}, and must be {_KINDS}.{advice}", "InvalidData"
        )
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping) or not row:
            raise InvalidInput(f"{place}[{index}] is {row!r:.60}, not a dict of columns.", "InvalidData")
        try:
            yield json.dumps(dict(row), default=_plain).encode() + b"\n"
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"{place}[{index}] cannot be stored: {error}.", "InvalidData") from error


def _records(frame: Any, place: str) -> Iterator[dict[str, Any]]:
    """Column by column, since a whole row would take one type and turn 4 into 4.0."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    names = list(map(str, frame.columns))
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InvalidInput(f"{place} has two columns named {repeated[0]}. Rename one.", "InvalidData")
    columns = [column.array for _, column in frame.items()]
    return (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))


def _plain(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.floating):
        return float(str(value))  # 0.1 as a float32 is 0.10000000149 as a float
    if isinstance(value, np.ndarray | np.generic):
        return list(value) if isinstance(value, np.ndarray) and value.ndim else value.item()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, date | time | timedelta | Decimal | UUID | PurePath):
        return str(value)
    if _is(value, "PIL.Image", "Image"):
        value = images.as_file(value)
    if isinstance(value, bytes):
        return "data:;base64," + base64.b64encode(value).decode()
    raise TypeError(f"it holds a {type(value).__name__}. Turn that into text, a number, a list or a dict")
