"""What every format's reader takes and gives."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalrun.core.warnings import warn
from evalrun_api.evaluator import Dataset


@dataclass(frozen=True, slots=True)
class DatasetRecord:
    """One row. `columns` is strict JSON, and `place` reads like "data/x.csv line 7"."""

    place: str
    columns: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return DatasetRecord, (self.place, self.columns)  # faster than a dataclass's own way


@dataclass(frozen=True)
class DataFile:
    """One unpacked file on this machine. `name` is what messages call it."""

    name: str
    path: Path
    dataset: Dataset
    wanted: Collection[str]
    is_quiet: bool = False
    """For a trial reading, which warns of nothing."""
    _warned: Counter[str] = field(default_factory=Counter, init=False)

    def warn(self, where: str, what: str) -> None:
        """Logs the first case of each kind at once; `warn_of_the_rest` counts the others."""
        if not self._warned[what] and not self.is_quiet:
            warn(f"{where}: {what}")
        self._warned[what] += 1

    def warn_of_the_rest(self) -> None:
        for what, count in self._warned.items():
            if count > 1:
                warn(f"{self.name}, {count} times in all: {what}")
