"""Which of a dataset's records are evaluated: all, the first few, or a random sample."""

import logging
import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from evalrun.datasets import Record, read_records
from evalrun.errors import InvalidInput
from evalrun.hashing import digest
from evalrun.storage import Storage, uris
from evalrun_api.evaluator import Dataset, Sample

log = logging.getLogger(__name__)


class Spool:
    """Records on disk, so that a second pass needs neither memory nor a file that stood still."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._count = 0
        for record in records:
            pickle.dump((record.place, record.columns), self._file)
            self._count += 1

    def __iter__(self) -> Iterator[Record]:
        self._file.seek(0)
        return (Record(*pickle.load(self._file)) for _ in range(self._count))


def records_of(storage: Storage, dataset: Dataset, wanted: Collection[str]) -> Iterator[Record]:
    column = dataset.file_column
    if not column:
        yield from read_records(storage, dataset, wanted)
        return
    for file in storage.find(dataset.uri):
        name = uris.distinctive_part(dataset.uri, file)
        for record in read_records(storage, dataset.model_copy(update={"uri": file}), set(wanted) - {column}):
            if column in record.columns:
                raise InvalidInput(
                    f"{record.place} already has a column {column!r}. Rename dataset.fileColumn."
                )
            yield Record(record.place, record.columns | {column: name})


def draw(sample: Sample, rows: Iterable[tuple[str, str]]) -> set[int]:
    """The positions of the drawn rows, given each row's id and group.

    Rows are ranked by a hash of their id, so the draw does not depend on the file's order, and a
    larger count mostly adds to a smaller one's rows.
    """
    ranked: dict[str, list[tuple[str, int]]] = defaultdict(list)
    seen: Counter[str] = Counter()
    for position, (row_id, group) in enumerate(rows):
        seen[row_id] += 1
        ranked[group].append((digest([sample.seed, row_id, seen[row_id]]), position))
    if sample.count > seen.total():
        log.warning(
            "dataset.sample.count is %d, but there are only %d rows; all are used.",
            sample.count,
            seen.total(),
        )
    quotas = apportion(min(sample.count, seen.total()), {group: len(each) for group, each in ranked.items()})
    return {position for group, each in ranked.items() for _, position in sorted(each)[: quotas[group]]}


def apportion(count: int, sizes: Mapping[str, int]) -> dict[str, int]:
    """Shares of `count` in proportion to `sizes`, by the largest remainders."""
    total = sum(sizes.values())
    quotas = {group: count * size // total for group, size in sizes.items()}
    by_remainder = sorted(sizes, key=lambda group: (-(count * sizes[group] % total), group))
    for group in by_remainder[: count - sum(quotas.values())]:
        quotas[group] += 1
    return quotas
