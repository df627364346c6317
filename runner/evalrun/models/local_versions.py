"""What tells one local file of a model from another, without reading all weights at each run."""

import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from evalrun.core.errors import InvalidInput

_PROBES = 64
_PROBE_BYTES = 16384
_FILES_AT_ONCE = 8
# A writer may rename or close a file just after its last write.
_SETTLING_SECONDS = 2
_YEAR_2000 = 946_684_800


def of(folder: str, files: Mapping[str, str]) -> dict[str, str]:
    """`files` gives each name's size and time."""
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        contents = pool.map(lambda name: _content(Path(folder, name), is_thorough=True), files)
        return {name: f"{files[name]}-{content}" for name, content in zip(files, contents, strict=True)}


def still_holds(version: str, path: Path, size_and_time: str) -> bool:
    """By the probes alone, since a GPU waits."""
    return version.startswith(f"{size_and_time}-{_content(path, is_thorough=False)}")


def _content(path: Path, is_thorough: bool) -> str:
    """Checkpoints of one model have equal sizes, and archives and images give them equal times too."""
    probes = hashlib.sha256()
    try:
        status = path.stat()
        with path.open("rb") as file:
            stride = max(status.st_size // _PROBES, _PROBE_BYTES)
            for number in range(_PROBES):
                file.seek(number * stride)
                probes.update(file.read(_PROBE_BYTES))
        # A time that was set, as by tar, cp -p or touch, does not tell of the last write.
        was_set = abs(status.st_ctime - status.st_mtime) > _SETTLING_SECONDS or status.st_mtime < _YEAR_2000
        needs_all = is_thorough and was_set and status.st_size > _PROBES * _PROBE_BYTES
        rest = f"-{_whole(path, status.st_ino, status.st_ctime_ns)}" if needs_all else ""
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.", "BadModel") from error
    return probes.hexdigest()[:16] + rest


@cache
def _whole(path: Path, inode: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
