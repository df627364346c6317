"""What a score can depend on that a row's id does not cover, for the record of the setup."""

from collections import Counter
from collections.abc import Set

from pydantic import Field

from evalrun.core.hashing import digest
from evalrun.results.setups import FILE
from evalrun.tasks.rows.row import Row
from evalrun_api.base import Record


class RowData(Record):
    tables: str = ""
    columns: dict[str, str] = Field(default={})
    """A team's metric may read any."""
    recorded_samples: int = 1


class ColumnHashes:
    """They are sums, so the rows' order does not show."""

    def __init__(self, only: Set[str] | None = None) -> None:
        self._only = only
        self._ids, self._columns = 0, Counter[str]()

    def add(self, row: Row) -> None:
        self._ids += int(digest(row.id), 16)
        names = row.columns.keys() if self._only is None else row.columns.keys() & self._only
        self._columns.update({name: int(digest([row.id, row.columns[name]]), 16) for name in names})

    def named(self) -> dict[str, str]:
        """A name holds the rows' own hash, so that a column is compared only between the same rows."""
        rows = digest(self._ids)[:8]
        return {
            f"{FILE}of rows {rows}: column {name}": digest(total) for name, total in self._columns.items()
        }
