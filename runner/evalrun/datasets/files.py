"""From a dataset's URI to its records."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evalrun.core.errors import InvalidInput
from evalrun.core.warnings import warn
from evalrun.datasets import archives, formats, layout
from evalrun.datasets.source import DataFile, DatasetRecord
from evalrun.storage import NotFound, Storage, uris
from evalrun_api.evaluator import Dataset


def read_records(storage: Storage, dataset: Dataset, wanted: Collection[str] = ()) -> Iterator[DatasetRecord]:
    """Every row of every file, in order. `wanted` names the columns by which to know the header."""
    wanted = [name for name in wanted if name != dataset.file_column]
    found = storage.find(dataset.uri)
    root = uris.parent(uris.shown(dataset.uri)) if found == [dataset.uri] else uris.split_glob(dataset.uri)[0]
    files = {uris.below(root, uris.shown(uri)): uri for uri in found}
    record = None
    for record in _Folder(storage, dataset, wanted, uris.shown(dataset.uri), files).records():
        yield record
    if record is None:
        raise InvalidInput(f"{uris.shown(dataset.uri)} has no rows. Check dataset.uri.")


@dataclass(frozen=True)
class _Folder:
    """The files that a URI stands for, or those of a zip archive."""

    storage: Storage
    dataset: Dataset
    wanted: Collection[str]
    name: str
    files: dict[str, str]
    """Each file's URI by its path within the folder."""
    is_archive: bool = False

    def records(self) -> Iterator[DatasetRecord]:
        paths, split = self._chosen()
        for path in paths:
            partition, column, record = layout.partition_columns(path), self.dataset.file_column, None
            for record in self._read(path, split):
                added: dict[str, Any] = {k: v for k, v in partition.items() if k not in record.columns}
                if column and self._is_named_here(path):
                    if column in record.columns or column in added:
                        message = (
                            f"{record.place} already has a column {column!r}. Rename dataset.fileColumn."
                        )
                        raise InvalidInput(message)
                    added[column] = self._label(path)
                yield DatasetRecord(record.place, record.columns | added) if added else record
            if record is None and len(paths) > 1:
                warn(f"{self._shown(path)} has no rows")

    def _chosen(self) -> tuple[list[str], str | None]:
        """The files to read, and the split that is still to be chosen within them if they are archives."""
        paths = layout.data_files(self.name, list(self.files), has_format=bool(self.dataset.format))
        split, split_of = self.dataset.split, layout.splits(paths, list(self.files))
        if not split:
            if not (self.dataset.file_column and all(self._label(path) == split_of[path] for path in paths)):
                layout.refuse_several_splits(self.name, split_of)
        elif split != layout.ALL_SPLITS and not self._may_lie_within(split, split_of):
            paths, split = layout.of_split(self.name, split_of, split), None
        if len(self.files) > 1:
            layout.check_shards(self.name, paths)
        return paths, split

    def _may_lie_within(self, split: str, split_of: dict[str, str]) -> bool:
        return not self.is_archive and all(
            formats.is_zip(path) and not name and split not in layout.split_words(path)
            for path, name in split_of.items()
        )

    def _read(self, path: str, split: str | None) -> Iterator[DatasetRecord]:
        name = self._shown(path)
        with self.storage.local_copy(self.files[path]) as copy, archives.decompressed(name, copy) as local:
            if not formats.is_zip(path):
                file_format = self.dataset.format or formats.format_of(path)
                assert file_format
                yield from formats.read(DataFile(name, local, self.dataset, self.wanted), file_format)
            elif self.is_archive:
                raise InvalidInput(f"{name} is an archive within an archive. Unpack the outer one.")
            else:
                with archives.extracted(name, local) as folder:
                    yield from self._archive(path, folder, split).records()

    def _archive(self, path: str, folder: Path, split: str | None) -> "_Folder":
        try:
            files = {uris.below(str(folder), uri): uri for uri in self.storage.find(str(folder))}
        except NotFound:
            raise InvalidInput(f"{self._shown(path)} holds no files.") from None
        settings = {
            "split": split,
            "format": self.dataset.format or formats.format_of(path),
            "file_column": self.dataset.file_column if len(self.files) == 1 else None,
        }
        dataset = self.dataset.model_copy(update=settings)
        return replace(self, dataset=dataset, name=self._shown(path), files=files, is_archive=True)

    def _is_named_here(self, path: str) -> bool:
        """A lone archive's rows are told apart by the files within it."""
        return len(self.files) > 1 or not formats.is_zip(path)

    def _label(self, path: str) -> str:
        return uris.distinctive_part(self.dataset.uri, path if self.is_archive else self.files[path])

    def _shown(self, path: str) -> str:
        return uris.join(self.name, path) if self.is_archive else uris.shown(self.files[path])
