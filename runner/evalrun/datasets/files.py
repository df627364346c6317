"""From a dataset's URI to its records: choosing the files, unpacking them and picking each one's reader."""

import gzip
import logging
import pkgutil
import tempfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from evalrun.datasets import limits
from evalrun.datasets.source import Record, Source
from evalrun.errors import InvalidInput
from evalrun.storage import Storage
from evalrun.storage.uris import shown
from evalrun_api.evaluator import Dataset

logger = logging.getLogger(__name__)

# By name, because pyarrow and openpyxl are slow to import.
_READERS = {
    "jsonl": "json_files:read_jsonl",
    "json": "json_files:read_json",
    "csv": "csv_files:read_csv",
    "tsv": "csv_files:read_tsv",
    "parquet": "parquet_files:read_parquet",
    "xlsx": "xlsx_files:read_xlsx",
}
_OTHER_SUFFIXES = {"ndjson": "jsonl", "jsonlines": "jsonl", "tab": "tsv", "pq": "parquet", "xlsm": "xlsx"}
_LFS_POINTER = b"version https://git-lfs"


def read_records(storage: Storage, dataset: Dataset, wanted: Collection[str] = ()) -> Iterator[Record]:
    """Every row of every file, in order. `wanted` names the columns by which to know the header."""
    is_empty = True
    for uri in _data_files(storage.find(dataset.uri), dataset):
        record = None
        for record in _file_records(storage, uri, dataset, wanted):
            yield record
        if record:
            is_empty = False
        elif uri != dataset.uri:
            logger.warning("%s has no rows", shown(uri))
    if is_empty:
        raise InvalidInput(f"{shown(dataset.uri)} has no rows. Check dataset.uri.")


def _file_records(storage: Storage, uri: str, dataset: Dataset, wanted: Collection[str]) -> Iterator[Record]:
    name = shown(uri)
    read = pkgutil.resolve_name(f"{__package__}.{_READERS[dataset.format or _format(uri)]}")
    with storage.local_copy(uri) as copy, _unpacked(name, copy) as path:
        source = Source(name, path, dataset, wanted)
        try:
            yield from read(source)
        finally:
            source.warn_of_the_rest()


def _format(uri: str) -> str:
    suffix = PurePosixPath(shown(uri).lower().removesuffix(".gz")).suffix.removeprefix(".")
    return _OTHER_SUFFIXES.get(suffix, suffix)


def _data_files(uris: list[str], dataset: Dataset) -> list[str]:
    """A folder also holds READMEs and the like."""
    known = [uri for uri in uris if dataset.format or _format(uri) in _READERS]
    if len(uris) > 1:
        known = [uri for uri in known if not _is_incidental(uri)]
    if not known:
        raise InvalidInput(
            f"{shown(dataset.uri)} names no file of a known format ({', '.join(_READERS)}, gzipped or not). "
            "If it is one of these under another name, set dataset.format."
        )
    if others := sorted(set(uris) - set(known)):
        logger.warning("passed over %d files that are not data: %s", len(others), ", ".join(others[:5]))
    return known


def _is_incidental(uri: str) -> bool:
    name = PurePosixPath(uri).name
    return name.startswith(("README", "LICENSE")) or name in ("dataset_info.json", "dataset_infos.json")


@contextmanager
def _unpacked(name: str, path: Path) -> Iterator[Path]:
    """Goes by the content, since a web server may already have unpacked a .gz file."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise InvalidInput(f"{name} cannot be read: {error.strerror}.") from error
    if start == _LFS_POINTER:
        raise InvalidInput(f"{name} is a Git LFS pointer, not the data. Fetch it with `git lfs pull`.")
    if not start.startswith(b"\x1f\x8b"):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="evalrun-") as folder:
        yield _gunzip(name, path, Path(folder, "unpacked"))


def _gunzip(name: str, packed: Path, unpacked: Path) -> Path:
    try:
        with gzip.open(packed) as source, unpacked.open("wb") as target:
            while block := source.read(limits.MIB):
                limits.check_unpacked_size(name, packed.stat().st_size, target.tell() + len(block))
                target.write(block)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidInput(f"{name} is a damaged or cut-off gzip file ({error}). Copy it again.") from error
    return unpacked
