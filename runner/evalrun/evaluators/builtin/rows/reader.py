"""Reading an evaluator's dataset, or its few-shot examples, as rows."""

import contextlib
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.core.hashing import digest
from evalrun.core.spool import Spool
from evalrun.core.values import as_structure
from evalrun.core.warnings import warn
from evalrun.datasets import (
    DatasetRecord,
    LabelReader,
    MissingColumn,
    as_text,
    lookup,
    plain_number,
    read_records,
)
from evalrun.evaluators.builtin.rows import common_keys
from evalrun.evaluators.builtin.rows.images import Images
from evalrun.evaluators.builtin.types import EVAL_TYPES
from evalrun.evaluators.builtin.types.base import Cells
from evalrun.storage import Storage, uris
from evalrun.tasks.rows import selection
from evalrun.tasks.rows.row import Row
from evalrun.tasks.templates import variables_in
from evalrun_api.evaluator import Dataset, Evaluator


class RowReader:
    def __init__(self, storage: Storage, evaluator: Evaluator, plan_folder: Path | None = None) -> None:
        self.images = Images(storage, evaluator, plan_folder)
        self._storage, self._evaluator, self._dataset = storage, evaluator, evaluator.dataset
        self._type = EVAL_TYPES[evaluator.eval_type]
        self._labels = LabelReader(self._dataset.label_format)
        usual = (*self._type.keys, *common_keys.NAMES)
        known = (*usual, *self._type.rare_keys, *(["images"] if self._type.has_question else []))
        named = [f"keys.{key}" for key in self._dataset.keys] + [f"derive.{k}" for k in self._dataset.derive]
        if unknown := [name for name in named if name.partition(".")[2] not in known]:
            message = f"dataset.{unknown[0]} is no key of {self._type.name}, which has {', '.join(known)}."
            raise InvalidInput(f"{message} Write key: column.", "InvalidSpec")
        if derived := {"prediction", "humanLabel", "messages"} & (self._dataset.derive.keys()):
            raise InvalidInput(f"{min(derived)} cannot be derived; name its column in keys.", "InvalidSpec")
        prompt = evaluator.prompt
        shown = variables_in(prompt.template or "", "template") | variables_in(prompt.system or "", "system")
        self._needs_question = self._type.has_question and (
            "question" in shown or not (prompt.template or evaluator.is_recorded)
        )
        self._shown_columns = sorted(shown - {*usual, *self._mapped_columns()})
        self._unseen_keys = dict.fromkeys(self._dataset.keys, "")

    def rows(self) -> Iterator[Row]:
        records = self._type.records(self._storage, self._evaluator) or read_records(
            self._storage, self._dataset, self._wanted_columns()
        )
        records = _joined(self._storage, self._dataset, records)
        if self._type.labels or self._dataset.sample:
            records = Spool(records)
            self._settle_labels(records)
        if sample := self._dataset.sample:
            # Only the drawn rows' images are fetched, so the draw goes by their names.
            ranked = (self._row(record, pins_images=False) for record in records)
            drawn = selection.draw(sample, ((row.id, row.group or "") for row in ranked))
            records = (record for position, record in enumerate(records) if position in drawn)
        yield from map(self._row, islice(records, self._dataset.limit))
        for problem in filter(None, self._unseen_keys.values()):
            raise InvalidInput(f"{uris.shown(self._dataset.uri)}: {problem}.", "MissingColumn")

    def _mapped_columns(self) -> list[str]:
        paths = (path if isinstance(path, list) else [path] for path in self._dataset.keys.values())
        return [column for each in paths for column in each]

    def _wanted_columns(self) -> list[str]:
        unmapped = [
            key
            for key in ("question", *self._type.keys, *self._type.rare_keys)
            if key not in self._dataset.keys
        ]
        return [*self._mapped_columns(), *unmapped]

    def _settle_labels(self, records: Iterable[DatasetRecord]) -> None:
        if not self._type.labels:
            return
        for record in records:
            with contextlib.suppress(InvalidRow):  # reported when the row itself is read
                self._labels.observe(*self._type.labels(Cells(record.columns, self._evaluator, self._labels)))
        try:
            self._labels.settle()
        except InvalidInput as error:
            raise InvalidInput(f"{uris.shown(self._dataset.uri)}: {error}", "AmbiguousLabels") from error

    def _row(self, record: DatasetRecord, pins_images: bool = True) -> Row:
        row, cells = Row(record.place, record.columns), Cells(record.columns, self._evaluator, self._labels)
        self._note_seen_keys(cells)
        try:
            self._fill(row, cells, pins_images)
        except InvalidRow as cause:
            row.refuse(cause)
            row.id = row.id or digest(record.columns)
        return row

    def _fill(self, row: Row, cells: Cells, pins_images: bool) -> None:
        if self._evaluator.group_by:
            row.group = column_text(row, self._evaluator.group_by, "groupBy")
        if self._type.breakdowns:
            row.breakdowns = self._type.breakdowns(cells)
        if self._evaluator.cluster_by:
            row.cluster = column_text(row, self._evaluator.cluster_by, "clusterBy")
        keys = {}
        if self._type.has_question:
            keys = common_keys.question(cells, self._needs_question, self._type.has_tools)
            if named := cells.get("images"):
                hashes, row.columns = (
                    self.images.pin(named, row.columns) if pins_images else (named, row.columns)
                )
                keys |= {"images": hashes} if hashes else {}
        row.keys = keys | {"context": common_keys.context(cells)} | self._type.read(cells)
        if "humanLabel" in self._dataset.keys:
            row.human_label = common_keys.human_label(cells)
        # Predictions and other columns are left out, so that two models' files pair up row by row.
        shown = [row.columns[name] for name in self._shown_columns if name in row.columns]
        row.id = digest(
            [{key: value for key, value in row.keys.items() if value not in (None, "", [])}, shown]
        )
        if "prediction" in self._dataset.keys:
            row.has_failed = True
            row.recorded, row.recorded_endings = common_keys.recorded(cells, self._type, row.keys, row.place)
            row.has_failed = False

    def _note_seen_keys(self, cells: Cells) -> None:
        """An optional key may be absent from some rows, but a column that no row has is a typo."""
        for key in list(self._unseen_keys):
            try:
                cells.need(key)
                del self._unseen_keys[key]
            except MissingColumn as error:
                self._unseen_keys[key] = error.message


def column_text(row: Row, column: str, field: str) -> str:
    try:
        return as_text(lookup(row.columns, column)).strip()
    except MissingColumn as error:
        raise MissingColumn(f"{error.message}. Name the right one in {field}") from error


def _joined(storage: Storage, dataset: Dataset, records: Iterable[DatasetRecord]) -> Iterable[DatasetRecord]:
    """Adding the columns of dataset.labels and dataset.predictions to the rows of the same id."""
    is_recorded = "prediction" in dataset.keys
    if dataset.predictions and not is_recorded:
        raise InvalidInput("dataset.predictions needs dataset.keys.prediction to name its column.")
    for uri in filter(None, (dataset.labels, dataset.predictions)):
        # A subset of the questions is usual. But rows that are responses may lack the unanswered ones.
        records = _with_file(records, storage, uri, warns=is_recorded)
    return records


def _with_file(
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
