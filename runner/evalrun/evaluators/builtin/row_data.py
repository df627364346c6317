"""What a score can depend on that a row's id does not cover, for the record of the setup."""

from collections import Counter

from pydantic import Field

from evalrun.core.hashing import digest
from evalrun.results.setups import FILE
from evalrun.tasks.rows.row import Row
from evalrun_api.base import Record


class RowData(Record):
    tables: str = ""
    columns: dict[str, str] = Field(default={})
    """A team's metric may read any."""


class ColumnHashes:
    """They are sums, so the rows' order does not show."""

    def __init__(self) -> None:
        self._ids, self._columns = 0, Counter[str]()

    def add(self, row: Row) -> None:
        self._ids += int(digest(row.id), 16)
        self._columns.update({name: int(digest([row.id, cell]), 16) for name, cell in row.columns.items()})

    def named(self) -> dict[str, str]:
        """A name holds the rows' own hash, so that a column is compared only between the same rows."""
        rows = digest(self._ids)[:8]
        return {
            f"{FILE}of rows {rows}: column {name}": digest(total) for name, total in self._columns.items()
        }
