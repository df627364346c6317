"""Where a task's data comes from: its own place, or a mirror."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from glob import glob
from pathlib import Path
from typing import Any
from urllib.parse import quote

import datasets
from pyarrow import parquet

from evalrun.core.errors import InvalidInput
from evalrun.core.hashing import digest
from evalrun.evaluators.lm_eval.patches import Patches
from evalrun.storage import NotFound, Storage, uris
from evalrun.storage.watched import WatchedStorage
from evalrun_api.base import BUCKET_SCHEMES

_FILE_READERS = {"json", "csv", "parquet", "text", "arrow"}
_WITHOUT_EFFECT = {"token", "trust_remote_code", "cache_dir", "verification_mode", "download_mode"}
_ONLY_SPLIT = "rows"


def copy_folder(storage: Storage, uri: str, target: Path) -> bool:
    """Whether anything was there."""
    files = {uris.below(uri, each.uri): each.uri for each in storage.walk(uri)}
    for name, file in files.items():
        if not (path := target / name).resolve().is_relative_to(target.resolve()):
            raise InvalidInput(f"{uris.shown(file)} has a name that leads out of its folder.")
        with storage.local_copy(file) as copy:
            Storage().write(str(path), copy)
    return bool(files)


def beside(folder: Path | None, path: str, task_file: str | None = None) -> str | None:
    """Where a task's relative path leads. lm-eval starts at the working folder, which a pod does not have."""
    if not folder or uris.scheme(path) or os.path.isabs(path):
        return None
    own = [Path(task_file).parent] if task_file and Path(task_file).is_relative_to(folder) else []
    # Such a path was written for a command that ran further up.
    above = [each for each in folder.parents if (each / path).is_relative_to(folder)]
    places = (str(each / path) for each in (folder, *own, folder.parent, *above))
    return next((place for place in places if os.path.exists(place) or glob(place)), None)


@dataclass
class Sources:
    storage: Storage
    scratch: Path
    task_folder: Path | None = None
    mirror: str | None = None
    fills_mirror: bool = False
    """Read from the data's own place, and copy to the mirror."""
    copied: list[str] = field(default_factory=list)
    task_file: str | None = None
    """The YAML of the task that is loading."""
    lasting_cache: Path = field(default_factory=lambda: datasets.config.HF_DATASETS_CACHE)

    def configure_library(self, patches: Patches) -> None:
        """Its cache knows a file by its mtime and a module's function by name, so only downloads last."""
        patches.set(datasets.config, "HF_DATASETS_CACHE", self.scratch / "datasets")
        patches.set(
            datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False
        )  # it calls Amazon even for a local file
        if self.task_folder and datasets.is_caching_enabled():
            datasets.disable_caching()
            patches.callback(datasets.enable_caching)
        if not datasets.are_progress_bars_disabled():
            datasets.disable_progress_bars()
            patches.callback(datasets.enable_progress_bars)

    @property
    def is_closed(self) -> bool:
        return self.mirror is not None and not self.fills_mirror

    def in_mirror(self, *names: str) -> str:
        assert self.mirror
        return uris.join(self.mirror, "lm-eval", *names)

    def load_dataset(self, real: Callable[..., Any], path: str, name: str | None = None, **given: Any) -> Any:
        options = {key: value for key, value in given.items() if value is not None}
        files = options.get("data_dir") or options.get("data_files") if path in _FILE_READERS else None
        is_near = all(map(self._is_near, _names(files) if files else [path]))
        if self.is_closed and not is_near:
            return self._read(self._folder(path, name, options), path)
        changes: dict[str, Any] = {}
        if files and "data_dir" in options:
            changes["data_dir"] = self._found(str(files))
        elif files:
            changes["data_files"] = self._files(files)
        source = path if path in _FILE_READERS else self._found(path)
        if isinstance(self.storage, WatchedStorage):
            revision = quote(str(options.get("revision", "main")), safe="")
            for each in (
                _names(files) if files else [source if is_near else f"hf://datasets/{path}@{revision}"]
            ):
                self.storage.noted(each)
        with Patches() as patches:
            if any(self._is_near(each) or glob(each) for each in (_names(files) if files else [source])):
                changes["cache_dir"] = str(self.scratch / "datasets")
            else:
                patches.set(datasets.config, "HF_DATASETS_CACHE", self.lasting_cache)
            dataset = real(source, name, **options | changes)
        if self.fills_mirror:
            self._write(self._folder(path, name, options), dataset)
        return dataset

    def _is_near(self, name: str) -> bool:
        if uris.scheme(name):
            return uris.scheme(name) in BUCKET_SCHEMES
        return bool(glob(name) if os.path.isabs(name) else beside(self.task_folder, name, self.task_file))

    def _found(self, path: str) -> str:
        if found := beside(self.task_folder, path, self.task_file):
            return found
        if not os.path.isabs(path) and not self.fills_mirror and glob(path):
            raise InvalidInput(
                f"The task's data, {path}, would be read from the working folder, on which no result may "
                "depend. If that is its data, move it below lmEval.includePath or name it by an absolute "
                "path. If not, run in another folder.",
                "DatasetNotFound",
            )
        return path

    def _files(self, given: Any) -> Any:
        if isinstance(given, dict):
            return {split: self._files(files) for split, files in given.items()}
        return [file for name in _names(given) for file in self._fetched(name)]

    def _fetched(self, name: str) -> list[str]:
        if uris.scheme(name) not in BUCKET_SCHEMES:
            return [self._found(name)]
        copies = {uri: self.scratch / digest(uri) / uri.rpartition("/")[2] for uri in self.storage.find(name)}
        for uri, path in copies.items():
            with self.storage.local_copy(uri) as copy:
                self.storage.write(str(path), copy)
        return list(map(str, copies.values()))

    def _folder(self, path: str, name: str | None, options: dict[str, Any]) -> str:
        telling = {key: repr(value) for key, value in options.items() if key not in _WITHOUT_EFFECT}
        parts = [part for part in path.split("/") if part.strip(".")]
        return self.in_mirror(
            "datasets", *parts, (name or "default") + f"-{digest(telling)[:8]}" * bool(telling)
        )

    def _write(self, folder: str, dataset: Any) -> None:
        if folder in self.copied:
            return
        for split, rows in (dataset if isinstance(dataset, dict) else {_ONLY_SPLIT: dataset}).items():
            with tempfile.NamedTemporaryFile() as file:
                rows.to_parquet(file.name)
                self.storage.write(uris.join(folder, f"{split}.parquet"), Path(file.name))
        self.copied.append(folder)

    def _read(self, folder: str, path: str) -> Any:
        splits = {}
        for entry in self.storage.walk(folder):
            if (name := uris.below(folder, entry.uri)).endswith(".parquet"):
                with self.storage.local_copy(entry.uri) as copy:
                    table = parquet.ParquetFile(copy).read()
                splits[name.removesuffix(".parquet")] = datasets.Dataset(table, fingerprint=digest(entry.uri))
        if not splits:
            message = f"The mirror lacks the dataset {path}: nothing is at {folder}. Run `evalrun mirror`."
            raise NotFound(message, "DatasetNotFound")
        return splits[_ONLY_SPLIT] if splits.keys() == {_ONLY_SPLIT} else datasets.DatasetDict(splits)


def _names(files: Any) -> list[str]:
    if isinstance(files, dict | list | tuple):
        return [
            name for each in (files.values() if isinstance(files, dict) else files) for name in _names(each)
        ]
    return [str(files)]


def task_folder(storage: Storage, uri: str | None, scratch: Path) -> Path | None:
    if uri is None:
        return None
    if uris.scheme(uri):
        folder = scratch / "included" / uri.rstrip("/").rpartition("/")[2]
        copy_folder(storage, uri, folder)
    else:
        folder = Path(uri)
    if not folder.is_dir():
        raise InvalidInput(f"lmEval.includePath {uris.shown(uri)} is no folder of task files.", "UnknownTask")
    return folder.resolve()
