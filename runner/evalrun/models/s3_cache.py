"""A model's files from a bucket, in a folder that pods can share: one downloads, and the others wait."""

import fcntl
import os
import threading
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from evalrun.core import cpus, watchdog
from evalrun.core.errors import RunFailed, Unavailable
from evalrun.storage import FileInfo, NotFound, Storage, uris

_RANGE_BYTES = 64 * 2**20
# One connection to S3 gives under 100 MB/s, and a core keeps up with about four.
_RANGES_PER_CORE, _MOST_RANGES = 4, 32
# For larger writes Linux takes large pages, which a virtual machine must often get back from its host first.
_WRITE_BYTES = 32 * 2**10
_FILES_AT_ONCE = 8
_UNFINISHED = ".part"


def folder_of(identity: str) -> Path:
    # Beside the hub's cache, so that one cache volume serves both.
    return Path(os.environ.get("HF_HOME", "~/.cache/huggingface")).expanduser() / "evalrun" / identity


def fetch(storage: Storage, files: Mapping[str, FileInfo], identity: str) -> Path:
    """`files` is by name."""
    folder = folder_of(identity)

    def missing() -> dict[Path, FileInfo]:
        return {folder / name: file for name, file in files.items() if not _is_whole(folder / name, file)}

    try:
        if missing():
            folder.mkdir(parents=True, exist_ok=True)
            with _locked(folder):
                is_s3 = all(uris.scheme(file.uri) == "s3" for file in files.values())
                (_download if is_s3 else _download_blobs)(storage, missing())
    except OSError as error:
        message = (
            f"Cannot store the model in {folder}: {error.strerror}. Point HF_HOME at a volume with room."
        )
        raise Unavailable(message, "ModelCacheNotWritable") from error
    return folder


def changed(uri: str) -> RunFailed:
    return RunFailed(
        f"{uri} changed after the run began. Set spec.rerun to evaluate it as it is now.", "ModelChanged"
    )


def _size(file: FileInfo) -> int:
    return int(file.version.partition("-")[0])


def _is_whole(path: Path, file: FileInfo) -> bool:
    return path.exists() and path.stat().st_size == _size(file)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock ends with its process. On a volume without locks, each pod downloads for itself."""
    with (folder / ".lock").open("a") as lock:
        try:
            with watchdog.on(f"another pod's download to {folder}"):
                fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError:
            pass
        else:
            for left_by_a_killed_pod in folder.glob(f".*{_UNFINISHED}"):
                left_by_a_killed_pod.unlink(missing_ok=True)
        yield


def _download_blobs(storage: Storage, files: Mapping[Path, FileInfo]) -> None:
    """A file gets its name only if it is still the pinned version."""
    parts = {path: path.with_name(f".{uuid.uuid4().hex}{_UNFINISHED}") for path in files}

    def download(path: Path) -> None:
        file, blobs = files[path], storage.blobs(files[path].uri)
        try:
            blobs.download(file.uri, parts[path])
            if blobs.version(file.uri) != file.version:
                raise changed(file.uri)
        except NotFound as error:
            raise changed(file.uri) from error
        parts[path].replace(path)

    try:
        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            list(pool.map(download, files))
    finally:
        for part in parts.values():
            part.unlink(missing_ok=True)


def _download(storage: Storage, files: Mapping[Path, FileInfo]) -> None:
    from evalrun.storage.s3 import Changed

    parts = {path: path.with_name(f".{uuid.uuid4().hex}{_UNFINISHED}") for path in files}
    pool, ranges = ThreadPoolExecutor(min(_RANGES_PER_CORE * cpus.available(), _MOST_RANGES)), {}
    try:
        for path, file in files.items():
            parts[path].touch()
            turn = threading.Lock()
            ranges[path] = [
                pool.submit(_download_range, storage, file, at, parts[path], turn)
                for at in range(0, _size(file), _RANGE_BYTES)
            ]
        for path, file in files.items():
            try:
                for each in ranges[path]:
                    each.result()
            except Changed as error:
                raise changed(file.uri) from error
            parts[path].replace(path)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for part in parts.values():
            part.unlink(missing_ok=True)


def _download_range(storage: Storage, file: FileInfo, start: int, path: Path, turn: threading.Lock) -> None:
    def write(offset: int, piece: bytes) -> None:
        view, done = memoryview(piece), 0
        with turn:  # a file takes one write at a time, and the waiting threads would spin in the kernel
            while done < len(view):
                done += os.pwrite(descriptor, view[done : done + _WRITE_BYTES], offset + done)

    with path.open("r+b") as target:
        descriptor = target.fileno()
        storage.s3.read_range(file, start, min(start + _RANGE_BYTES, _size(file)), write)
