"""What two models must have in common for an engine to put one's weights in the other's place."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from evalrun.core.hashing import digest
from evalrun.engines import weight_files
from evalrun.engines.base import EngineConfig
from evalrun_api.model import Model

# Trainers write these anew with each checkpoint, and they change no response.
_INCIDENTAL = ("_name_or_path", "transformers_version", "use_cache")
_ENGINE_FIELDS = {"engine_args", "max_model_len", "quantization", "trust_remote_code"}
_TOKENIZER_FILES = ("*token*", "*vocab*", "merges.txt", "tekken.json", "*.model", "*.jinja", "*.py")


@runtime_checkable
class Swappable(Protocol):
    def swap(self, config: EngineConfig, has_other_weights: bool) -> bool:
        """Become the engine of a model with an equal Layout, while idle. Unless True, it must be closed."""


@dataclass(frozen=True)
class Layout:
    settings: str
    tokenizer: str
    tensors: dict[str, Any]
    """At a swap, vLLM keeps the old value of a weight that the new files lack, and only logs it."""
    adapter: int | None
    """Rows of the embedding that the adapter brings; None without an adapter."""

    def difference(self, other: "Layout") -> str | None:
        names = (field.name for field in fields(self))
        return next((name for name in names if getattr(self, name) != getattr(other, name)), None)


def architecture(model: Model, config: Mapping[str, Any]) -> str:
    """From the manifest and config.json alone, so that prepare can tell which runs may share an engine."""
    settings = {name: value for name, value in config.items() if name not in _INCIDENTAL}
    return digest([model.model_dump(mode="json", include=_ENGINE_FIELDS), settings])


def read(config: EngineConfig) -> Layout | None:
    """None for a model that is never swapped. A file that is cut short raises InvalidInput."""
    from evalrun.engines import checkpoint

    if config.most_images or not weight_files.in_folder(config.weights):
        return None
    weights, tokenizer = Path(config.weights), Path(config.tokenizer or config.weights)
    with checkpoint.loading(config, "weights"):
        model = architecture(config.model, json.loads((weights / "config.json").read_bytes()))
        generation = [json.loads(file.read_bytes()) for file in weights.glob("generation_config.json")]
        texts = (file for pattern in _TOKENIZER_FILES for file in tokenizer.glob(pattern))
        return Layout(
            digest([model, _hashes(weights.glob("*.py")), config.dtype, config.window, config.gpus]),
            digest([_hashes(texts), [each.get("eos_token_id") for each in generation]]),
            _tensors(config),
            checkpoint.read_adapter_vocabulary_size(config) if config.adapter else None,
        )


def weights_version(config: EngineConfig) -> list[tuple[Path, int, int]]:
    """The same for adapters of one base."""
    paths = weight_files.in_folder(config.weights)
    return [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]


def _tensors(config: EngineConfig) -> dict[str, Any]:
    from safetensors import safe_open

    with ExitStack() as stack:
        paths = weight_files.in_folder(config.weights)
        files = [stack.enter_context(safe_open(path, "pt")) for path in paths]
        homes = {name: file for file in files for name in file.keys()}  # noqa: SIM118
        shapes: dict[str, Any] = {name: file.get_slice(name).get_shape() for name, file in homes.items()}
        # vLLM keeps only one copy of a head and an embedding that are equal as it starts.
        for head in [name for name in homes if name.endswith("lm_head.weight")]:
            twins = [name for name in homes if name != head and shapes[name] == shapes[head]]
            weight = homes[head].get_tensor(head)
            shapes[f"{head} equals"] = sorted(n for n in twins if homes[n].get_tensor(n).equal(weight))
    return shapes


def _hashes(files: Iterable[Path]) -> dict[str, str]:
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file()}
