"""A model's files: listing and pinning them in prepare, and fetching exactly those in infer."""

import hashlib
import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from evalrun.core.errors import InvalidInput
from evalrun.core.hashing import digest
from evalrun.engines import weight_files
from evalrun.models import s3_cache
from evalrun.storage import FileInfo, Storage, uris
from evalrun_api.base import Record

_SETTINGS_ENDINGS = (".json", ".txt", ".model", ".jinja", ".tiktoken")
_TRAINING_FILES = ("trainer_state", "training_args", "optimizer", "scheduler", "all_results", "eval_results")
_RAW_CHECKPOINT_ENDINGS = (".pt", ".distcp", ".pt.symlink")
ADAPTER_SETTINGS = "adapter_config.json"
_PROBES = 64
_PROBE_BYTES = 16384
_FILES_AT_ONCE = 8
# A writer may rename or close a file just after its last write.
_SETTLING_SECONDS = 2
_YEAR_2000 = 946_684_800


class ModelFiles(Record):
    uri: str
    files: dict[str, str]
    """File name to version."""

    @property
    def identity(self) -> str:
        return digest(self.files)


def pin(storage: Storage, name: str, revision: str | None, *, trusted: bool, weights: bool) -> ModelFiles:
    """`trusted` admits Python files and pickled weights. Without `weights`, only a tokenizer is wanted."""
    if name.endswith(_RAW_CHECKPOINT_ENDINGS):
        raise raw_checkpoint(name)
    uri = located(storage, name, revision)
    found = {uris.below(uri, entry.uri): entry.version for entry in storage.walk(uri)}
    if not found:
        message = (
            f"There is no model at {name}: it must be a folder or prefix with config.json and the weights."
        )
        raise InvalidInput(message, "ModelNotFound")
    names = [name for name in found if "/" not in name and not name.startswith((".", *_TRAINING_FILES))]
    chosen = [
        name for name in names if name.endswith(_SETTINGS_ENDINGS) or (trusted and name.endswith(".py"))
    ]
    if weights:
        present = ModelFiles(uri=uri, files={name: found[name] for name in names})
        chosen += _weight_files(storage, name, present, trusted)
        if uris.scheme(uri) and _has_outlived_its_shards(storage, present):  # vLLM would look for them
            chosen.remove(weight_files.index_of(weight_files.SAFE))
    if not uris.scheme(uri):
        found = local_version(uri, {name: found[name] for name in chosen})
    return ModelFiles(uri=uri, files={name: found[name] for name in sorted(chosen)})


def read_settings(storage: Storage, source: ModelFiles, name: str) -> dict[str, Any]:
    """One of the JSON files; empty if the model has none of that name."""
    if name not in source.files:
        return {}
    try:
        return dict(json.loads(storage.read(uris.join(source.uri, name))))
    except (ValueError, TypeError) as error:
        raise InvalidInput(
            f"{uris.join(source.uri, name)} is not a JSON object: {error}.", "BadModel"
        ) from error


def fetch(storage: Storage, source: ModelFiles) -> str:
    """A local folder with the pinned files. Files that changed since the pin are refused."""
    match uris.scheme(source.uri):
        case "hf":
            return str(storage.hub.download(source.uri, list(source.files)))
        case "s3" | "gs" | "az":
            files = {name: FileInfo(uris.join(source.uri, name), each) for name, each in source.files.items()}
            return str(s3_cache.fetch(storage, files, source.identity))
    present = {uris.below(source.uri, entry.uri): entry.version for entry in storage.walk(source.uri)}
    for name, version in source.files.items():
        if name not in present or not _still_holds(version, Path(source.uri, name), present[name]):
            raise s3_cache.changed(uris.join(source.uri, name))
    return source.uri


def located(storage: Storage, name: str, revision: str | None) -> str:
    if name.startswith("/") or uris.scheme(name) not in ("", "hf"):
        return name.rstrip("/")
    repository, _, own_revision = name.removeprefix("hf://").partition("@")
    if repository.count("/") > 1:
        raise InvalidInput(f"{name} is neither a folder nor a hub id (OWNER/NAME).", "ModelNotFound")
    wanted = own_revision or quote(revision or "main", safe="")
    return f"hf://{repository}@{storage.hub.commit(f'hf://{repository}@{wanted}')}"


def _weight_files(storage: Storage, model: str, present: ModelFiles, trusted: bool) -> list[str]:
    names = present.files
    if ADAPTER_SETTINGS in names:
        if "adapter_model.safetensors" not in names:
            raise InvalidInput(
                f"{model} has no adapter_model.safetensors. Is its upload complete?", "BadModel"
            )
        return ["adapter_model.safetensors"]
    if "config.json" not in names and any(name.endswith(_RAW_CHECKPOINT_ENDINGS) for name in names):
        raise raw_checkpoint(model)
    if "config.json" not in names and "params.json" in names:
        raise InvalidInput(
            f"{model} holds its weights only in Mistral's own layout, with no config.json. Serve it with "
            "vLLM and set model.endpoint, or name a copy in transformers' layout.",
            "BadModel",
        )
    if "config.json" not in names:
        message = f"{model} has no config.json. Name a folder written by transformers' save_pretrained."
        raise InvalidInput(message, "BadModel")
    if any(name.endswith(".safetensors") for name in names):
        return _indexed(storage, model, present, weight_files.SAFE)
    pickled = weight_files.chosen(weight_files.PICKLED, names, {})
    if pickled and trusted:
        return _indexed(storage, model, present, weight_files.PICKLED)
    if pickled:
        message = f"{model} has only pickled weights. Save it as safetensors, or set trustRemoteCode."
        raise InvalidInput(message, "BadModel")
    raise InvalidInput(f"{model} has no weights (*.safetensors). Is its upload complete?", "BadModel")


def _indexed(storage: Storage, model: str, present: ModelFiles, whole: str) -> list[str]:
    index, ending = weight_files.index_of(whole), Path(whole).suffix
    names = [name for name in present.files if name.endswith(ending)]
    files = weight_files.chosen(whole, names, read_settings(storage, present, index))
    if missing := [name for name in files if name not in names]:
        raise InvalidInput(
            f"{model} lacks {len(missing)} of the {len(files)} {ending} files that its {index} names, such "
            f"as {missing[0]}. Is its upload complete?",
            "BadModel",
        )
    # An engine is given a local folder as it is. transformers would read the one, and vLLM the others.
    if whole in names and whole not in files and not uris.scheme(present.uri):
        raise InvalidInput(
            f"{model} holds two sets of weights: {whole}, and the files that {index} names. Remove the "
            "older one.",
            "BadModel",
        )
    return files


def _has_outlived_its_shards(storage: Storage, present: ModelFiles) -> bool:
    if weight_files.SAFE not in present.files:
        return False
    listed = weight_files.listed(read_settings(storage, present, weight_files.index_of(weight_files.SAFE)))
    return bool(listed) and present.files.keys().isdisjoint(listed)


def raw_checkpoint(model: str) -> InvalidInput:
    return InvalidInput(
        f"{model} is a trainer's raw checkpoint, not a Hugging Face folder. Set model.baseConfig to the hub "
        "id or folder with its config.json and tokenizer, and prepare converts it. Or export it with "
        "save_pretrained, as LLM Foundry's convert_composer_to_hf.py does.",
        "RawCheckpoint",
    )


def local_version(folder: str, files: Mapping[str, str]) -> dict[str, str]:
    """What tells one local file of a model from another, without reading all weights at each run.

    `files` gives each name's size and time.
    """
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        contents = pool.map(lambda name: _content(Path(folder, name), is_thorough=True), files)
        return {name: f"{files[name]}-{content}" for name, content in zip(files, contents, strict=True)}


def _still_holds(version: str, path: Path, size_and_time: str) -> bool:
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
