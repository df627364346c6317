"""Adding the columns of dataset.labels and dataset.predictions to the rows of the same id."""

from collections.abc import Iterable, Iterator
from typing import Any

from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.core.spool import Spool
from evalrun.core.values import as_structure
from evalrun.core.warnings import warn
from evalrun.datasets import DatasetRecord, MissingColumn, as_text, lookup, plain_number, read_records
from evalrun.storage import Storage, uris
from evalrun_api.evaluator import Dataset


def joined(storage: Storage, dataset: Dataset, records: Iterable[DatasetRecord]) -> Iterable[DatasetRecord]:
    is_recorded = "prediction" in dataset.keys
    if dataset.predictions and not is_recorded:
        raise InvalidInput("dataset.predictions needs dataset.keys.prediction to name its column.")
    for uri in filter(None, (dataset.labels, dataset.predictions)):
        # A subset of the questions is usual. But rows that are responses may lack the unanswered ones.
        records = _joined(records, storage, uri, warns=is_recorded)
    return records


def _joined(
    records: Iterable[DatasetRecord], storage: Storage, uri: str, warns: bool
) -> Iterator[DatasetRecord]:
    """A row without a partner gets nulls, so it stays in the count."""
    others = Spool(read_records(storage, Dataset(uri=uri), ["id"]))
    positions, blank = _index(others)
    unused = set(positions)
    for record in records:
        unused.discard(row_id := _id(record))
        added = blank
        if row_id in positions:
            _check_agreement(record, other := others[positions[row_id]])
            added = other.columns
        yield DatasetRecord(
            record.place, record.columns | {k: v for k, v in added.items() if k not in record.columns}
        )
    if len(unused) == len(positions):
        raise InvalidInput(f"No id in {uris.shown(uri)} is the id of a row.", "InvalidData")
    if unused and warns:
        warn(f"{len(unused)} ids in {uris.shown(uri)} belong to no row, and are not scored.")


def _index(records: Spool[DatasetRecord]) -> tuple[dict[str, int], dict[str, Any]]:
    """Each id's position, and a row of nulls."""
    positions: dict[str, int] = {}
    blank: dict[str, Any] = {}
    for position, record in enumerate(records):
        if (first := positions.setdefault(_id(record), position)) != position:
            message = f"{record.place} has the same id as {records[first].place}. Keep one."
            raise InvalidInput(message, "InvalidData")
        blank |= dict.fromkeys(record.columns)
    return positions, blank


def _check_agreement(record: DatasetRecord, other: DatasetRecord) -> None:
    for name in sorted(record.columns.keys() & other.columns.keys()):
        ours, theirs = record.columns[name], other.columns[name]
        if ours != theirs and _comparable(as_structure(ours)) != _comparable(as_structure(theirs)):
            message = f"{record.place} and {other.place} share an id but differ in {name!r}. Rename one."
            raise InvalidInput(message, "InvalidData")


def _comparable(value: Any) -> Any:
    """The same whatever the file's format: Parquet has 1.0 for 1, and nulls for members that JSON omits."""
    if isinstance(value, list):
        return list(map(_comparable, value))
    if isinstance(value, dict):
        return {name: _comparable(member) for name, member in value.items() if member is not None}
    text = plain_number(as_text(value).strip())
    return text.lower() if text.lower() in ("true", "false") else text


def _id(record: DatasetRecord) -> str:
    try:
        return plain_number(as_text(lookup(record.columns, "id")).strip())
    except MissingColumn as error:
        raise InvalidInput(f"{record.place} cannot be joined: {error.message}.", "MissingColumn") from error
    except InvalidRow as error:
        message = f"{record.place} cannot be joined: its id must be a text or a number."
        raise InvalidInput(message, "InvalidData") from error
