"""From a dataset's URI to its records. Compressed files and archives are unpacked into a temporary folder."""

import bz2
import errno
import gzip
import lzma
import re
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from evalrun.core.errors import EvalrunError, InvalidInput
from evalrun.core.warnings import warn
from evalrun.datasets import formats, layout, limits
from evalrun.datasets.source import DataFile, DatasetRecord
from evalrun.storage import NotFound, Storage, uris
from evalrun_api.evaluator import Dataset

_LFS_POINTER = b"version https://git-lfs"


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
        with self.storage.local_copy(self.files[path]) as copy, _decompressed(name, copy) as local:
            if not formats.is_zip(path):
                file_format = self.dataset.format or formats.format_of(path)
                assert file_format
                yield from formats.read(DataFile(name, local, self.dataset, self.wanted), file_format)
            elif self.is_archive:
                raise InvalidInput(f"{name} is an archive within an archive. Unpack the outer one.")
            else:
                with _extracted(name, local) as folder:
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


def _open_with_arrow(codec: str, path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(str(path), compression=codec)


# By first bytes and not by name, since a web server may already have unpacked a .gz file.
_CODECS: dict[str, tuple[bytes, Callable[[Path], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9]1AY&SY", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18", partial(_open_with_arrow, "zstd")),
    "lz4": (rb"\x04\x22\x4d\x18", partial(_open_with_arrow, "lz4")),
}


@contextmanager
def _decompressed(name: str, path: Path) -> Iterator[Path]:
    """The file itself, unless it is compressed."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise InvalidInput(f"{name} cannot be read: {error.strerror}.") from error
    if start == _LFS_POINTER:
        raise InvalidInput(f"{name} is a Git LFS pointer, not the data. Fetch it with `git lfs pull`.")
    codec = next((codec for codec, (magic, _) in _CODECS.items() if re.match(magic, start)), None)
    if not codec:
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="evalrun-") as target:
        with _explained(name, codec), _CODECS[codec][1](path) as source:
            while block := source.read(limits.MIB):
                limits.check_unpacked_size(name, path.stat().st_size, target.tell() + len(block))
                target.write(block)
            target.flush()
        yield Path(target.name)


@contextmanager
def _extracted(name: str, path: Path) -> Iterator[Path]:
    """A folder with the files of a zip archive."""
    with tempfile.TemporaryDirectory(prefix="evalrun-") as folder:
        with _explained(name, "zip"), zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            limits.check_unpacked_size(name, path.stat().st_size, sum(each.file_size for each in members))
            if any(each.flag_bits & 1 for each in members):
                raise InvalidInput(f"{name} has a password. Unpack it, or pack it again without one.")
            if len(set(archive.namelist())) < len(members):
                raise InvalidInput(f"{name} holds two files of one name. Pack it again with one.")
            archive.extractall(folder)
        yield Path(folder)


@contextmanager
def _explained(name: str, codec: str) -> Iterator[None]:
    try:
        yield
    except EvalrunError:
        raise
    except Exception as error:  # Each codec has its own errors, and zipfile lets nearly any type through.
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise InvalidInput(f"{name} does not fit into {tempfile.gettempdir()}. Set TMPDIR.") from error
        raise InvalidInput(
            f"{name} is a damaged or cut-off {codec} file ({error}). Copy it again."
        ) from error
