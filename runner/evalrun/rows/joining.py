"""Adding the columns of dataset.labels and dataset.predictions to the rows of the same id."""

import logging
from collections.abc import Iterable, Iterator

from evalrun.datasets import MissingColumn, Record, as_text, lookup, read_records
from evalrun.errors import InvalidInput
from evalrun.storage import Storage, uris
from evalrun_api.evaluator import Dataset

log = logging.getLogger(__name__)


def joined(storage: Storage, dataset: Dataset, records: Iterable[Record]) -> Iterable[Record]:
    is_recorded = "prediction" in dataset.keys
    if dataset.predictions and not is_recorded:
        raise InvalidInput("dataset.predictions needs dataset.keys.prediction to name its column.")
    for uri in filter(None, (dataset.labels, dataset.predictions)):
        # A subset of the questions is usual. But rows that are responses may lack the unanswered ones.
        records = _joined(records, _by_id(storage, uri), uri, warns=is_recorded)
    return records


def _by_id(storage: Storage, uri: str) -> dict[str, Record]:
    found: dict[str, Record] = {}
    for record in read_records(storage, Dataset(uri=uri), ["id"]):
        if (first := found.setdefault(_id(record), record)) is not record:
            raise InvalidInput(f"{record.place} has the same id as {first.place}. Keep one.", "InvalidData")
    return found


def _joined(records: Iterable[Record], others: dict[str, Record], uri: str, warns: bool) -> Iterator[Record]:
    """A row without a partner gets nulls, so it stays in the count."""
    blank = {name: None for other in others.values() for name in other.columns}
    unused = set(others)
    for record in records:
        unused.discard(row_id := _id(record))
        added = others[row_id].columns if row_id in others else blank
        if row_id in others:
            _check_agreement(record, others[row_id])
        yield Record(
            record.place, record.columns | {k: v for k, v in added.items() if k not in record.columns}
        )
    if others and len(unused) == len(others):
        raise InvalidInput(f"No id in {uris.shown(uri)} is the id of a row.", "InvalidData")
    if unused and warns:
        log.warning("%d ids in %s belong to no row, and are not scored.", len(unused), uris.shown(uri))


def _check_agreement(record: Record, other: Record) -> None:
    for name in sorted(record.columns.keys() & other.columns.keys()):
        if as_text(record.columns[name]).strip() != as_text(other.columns[name]).strip():
            message = f"{record.place} and {other.place} share an id but differ in {name!r}. Rename one."
            raise InvalidInput(message, "InvalidData")


def _id(record: Record) -> str:
    try:
        return as_text(lookup(record.columns, "id")).strip()
    except MissingColumn as error:
        raise InvalidInput(f"{record.place} cannot be joined: {error.message}.", "MissingColumn") from error
