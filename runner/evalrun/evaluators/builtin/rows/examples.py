"""The solved rows that precede a question."""

from collections import defaultdict
from pathlib import Path

from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.datasets import plain_number
from evalrun.evaluators.builtin.rows.reader import RowReader, column_text
from evalrun.storage import Storage, uris
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Evaluator, FewShot


class Examples:
    def __init__(self, storage: Storage, evaluator: Evaluator, plan_folder: Path | None = None) -> None:
        self._plan_folder = plan_folder
        few_shot = evaluator.prompt.few_shot
        self._few_shot = few_shot if few_shot and few_shot.count and not evaluator.is_recorded else None
        self._by_match: dict[str, list[Row]] = defaultdict(list)
        self._spares: dict[str, Row] = {}
        if self._few_shot:
            self._read(storage, evaluator, self._few_shot)

    @property
    def all(self) -> list[Row]:
        return [example for match in sorted(self._by_match) for example in self._by_match[match]]

    @property
    def ids(self) -> list[str]:
        return [example.id for example in self.all]

    def before(self, row: Row) -> list[Row]:
        """Never the row itself, which would give its answer away. The next example takes its place."""
        examples = self._first(row)
        if all(each.id != row.id for each in examples):
            return examples
        spare = self._spares.get(self._match(row))
        return [each for each in (*examples, spare) if each and each.id != row.id]

    def include(self, row: Row) -> bool:
        return any(each.id == row.id for each in self._first(row))

    def _first(self, row: Row) -> list[Row]:
        if not self._few_shot:
            return []
        match = self._match(row)
        examples = self._by_match[match]
        if len(examples) < self._few_shot.count:
            among = f" with {self._few_shot.match_on} {match!r}" if self._few_shot.match_on else ""
            raise InvalidInput(
                f"fewShot.count is {self._few_shot.count}, but {uris.shown(self._few_shot.uri)} has only "
                f"{len(examples)} rows{among}. Lower the count or add examples."
            )
        return examples

    def _match(self, row: Row) -> str:
        column = self._few_shot and self._few_shot.match_on
        return plain_number(column_text(row, column, "fewShot.matchOn")) if column else ""

    def _read(self, storage: Storage, evaluator: Evaluator, few_shot: FewShot) -> None:
        keys = {key: path for key, path in evaluator.dataset.keys.items() if key != "humanLabel"}
        limit = None if few_shot.match_on else few_shot.count + 1
        dataset = evaluator.dataset.model_copy(
            update={"uri": few_shot.uri, "keys": keys, "limit": limit}
            | dict.fromkeys(("sample", "labels", "split"))
        )
        unsorted = evaluator.model_copy(update={"dataset": dataset, "group_by": None, "cluster_by": None})
        for row in RowReader(storage, unsorted, self._plan_folder).rows():
            try:
                examples = self._by_match[match := self._match(row)]
            except InvalidRow as cause:
                raise unusable(row, cause.message) from cause
            if len(examples) < few_shot.count:
                if row.error:
                    raise unusable(row, row.error_message)
                examples.append(row)
            elif not row.error:
                self._spares.setdefault(match, row)


def unusable(example: Row, why: str) -> InvalidInput:
    return InvalidInput(f"{example.place} cannot be a few-shot example: {why}.", "InvalidData")
