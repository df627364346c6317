"""Compressed files and zip archives, unpacked into a temporary folder."""

import bz2
import errno
import gzip
import lzma
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from evalrun.core.errors import EvalrunError, InvalidInput
from evalrun.datasets import limits

_LFS_POINTER = b"version https://git-lfs"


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
def decompressed(name: str, path: Path) -> Iterator[Path]:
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
def extracted(name: str, path: Path) -> Iterator[Path]:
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
