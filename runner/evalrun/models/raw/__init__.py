"""Checkpoints as trainers save them: a torch.distributed.checkpoint folder, or a .pt such as Composer's.

This module pins them without torch. Its siblings read and convert them.
"""

from evalrun.core.errors import InvalidInput
from evalrun.models import sources
from evalrun.models.sources import ModelFiles
from evalrun.storage import Storage, uris
from evalrun_api.model import Model

METADATA = ".metadata"
TRAINER_FOLDER = "pytorch_model_fsdp_0"
"""Where transformers' Trainer puts the sharded weights, inside checkpoint-N."""


def find(storage: Storage, model: Model) -> ModelFiles | None:
    """None without a baseConfig, and for a folder in transformers' own layout."""
    if not model.base_config:
        return None
    if model.name.endswith(".symlink"):
        message = f"{model.name} is no checkpoint: its text names one. Put that in name."
        raise InvalidInput(message, "BadModel")
    folder, _, file = model.name.rpartition("/") if model.name.endswith(".pt") else (model.name, "", "")
    if not folder:
        raise InvalidInput(f"There is no file {model.name}.", "ModelNotFound")
    folder = sources.located(storage, folder, model.revision)
    found = {uris.below(folder, each.uri): each.version for each in storage.walk(folder)}
    if file and file not in found:
        raise InvalidInput(f"There is no file {model.name}.", "ModelNotFound")
    if file:
        return _pinned(folder, {file: found[file]})
    if "config.json" in found and any(name.endswith((".safetensors", ".bin")) for name in found):
        return None
    return _within(model.name, folder, found)


def _within(name: str, folder: str, found: dict[str, str]) -> ModelFiles | None:
    if inner := {
        uris.below(TRAINER_FOLDER, p): v for p, v in found.items() if uris.parent(p) == TRAINER_FOLDER
    }:
        folder, found = uris.join(folder, TRAINER_FOLDER), inner
    found = {path: version for path, version in found.items() if "/" not in path}
    if shards := {path: version for path, version in found.items() if path.endswith(".distcp")}:
        if METADATA not in found:
            raise InvalidInput(f"{folder} has no {METADATA}. Is its upload complete?", "BadModel")
        return _pinned(folder, shards | {METADATA: found[METADATA]})
    if files := sorted(path for path in found if path.endswith(".pt")):
        raise InvalidInput(f"{name} is a folder. Name one file in it, such as {files[0]}.", "BadModel")
    return None


def _pinned(folder: str, files: dict[str, str]) -> ModelFiles:
    if not uris.scheme(folder):
        files = sources.local_version(folder, files)
    return ModelFiles(uri=folder, files=dict(sorted(files.items())))


def base(storage: Storage, model: Model) -> ModelFiles:
    """The config and the tokenizer of baseConfig, without its weights."""
    assert model.base_config
    name = model.base_config.removesuffix("/config.json")
    found = sources.pin(storage, name, None, trusted=model.trust_remote_code, weights=False)
    if "config.json" not in found.files:
        raise InvalidInput(f"baseConfig is {model.base_config}, which has no config.json.", "BadModel")
    files = {name: version for name, version in found.files.items() if not name.endswith(".index.json")}
    return ModelFiles(uri=found.uri, files=files)


def shown(raw: ModelFiles) -> str:
    return raw.uri if METADATA in raw.files else uris.join(raw.uri, *raw.files)
