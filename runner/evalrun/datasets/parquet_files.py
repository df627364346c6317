"""Parquet. What JSON has no type for becomes text."""

import base64
import math
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from evalrun.datasets import limits
from evalrun.datasets.source import Record, Source
from evalrun.errors import InvalidInput

_BATCH_ROWS = 256


def read_parquet(source: Source) -> Iterator[Record]:
    try:
        with pq.ParquetFile(source.path) as file:
            _check(source, file)
            yield from _records(source, file)
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = str(error).replace(str(source.path), source.name).strip()
        raise InvalidInput(
            f"{source.name} is not a readable Parquet file ({cause}). Write it again."
        ) from error


def _check(source: Source, file: Any) -> None:
    unpacked = sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups))
    limits.check_unpacked_size(source.name, source.path.stat().st_size, unpacked)
    names = file.schema_arrow.names
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InvalidInput(
            f"{source.name}: several columns are named {repeated[0]!r}. Give each its own name."
        )


def _records(source: Source, file: Any) -> Iterator[Record]:
    number = 0
    for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
        may_be_too_large = batch.nbytes > limits.ROW_SIZE
        columns = [_values(column) for column in batch.columns]
        names = batch.schema.names
        for at, values in enumerate(zip(*columns, strict=True)):
            number += 1
            place = f"{source.name} row {number}"
            if may_be_too_large and batch.slice(at, 1).nbytes > limits.ROW_SIZE:
                raise limits.row_too_large(place)
            if any(value is not None for value in values):
                yield Record(place, dict(zip(names, values, strict=True)))


def _values(column: Any) -> list[Any]:
    # Widened to 64 bits, 0.1 would read 0.10000000149011612. Python's times have no nanoseconds.
    if pa.types.is_float32(column.type):
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(column.type) or pa.types.is_time(column.type):
        column = column.cast(pa.string())
    return [_plain(value) for value in column.to_pylist(maps_as_pydicts="strict")]


def _plain(value: Any) -> Any:
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, float):
        if math.isinf(value):
            return "Infinity" if value > 0 else "-Infinity"
        return None if math.isnan(value) else value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    return _from_bytes(value) if isinstance(value, bytes) else str(value)


def _from_bytes(value: bytes) -> str:
    """Older writers store text without marking it as such."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return "data:;base64," + base64.b64encode(value).decode()
