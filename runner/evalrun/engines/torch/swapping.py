"""Writes a checkpoint's weights over those of a loaded model, three times as fast as loading it."""

from contextlib import ExitStack
from typing import Any

import torch
from safetensors import safe_open

from evalrun.engines import weight_files
from evalrun.engines.base import EngineConfig
from evalrun.engines.torch.matmul import PackedLinear

# transformers loads these as they are stored. Other families' weights it may fuse, split or transpose.
FAMILIES = ("gemma", "gemma3_text", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3")
_HEAD, _EMBEDDING = "lm_head.weight", "model.embed_tokens.weight"


def overwrite(model: Any, config: EngineConfig) -> bool:
    """False, with nothing changed, unless the files hold exactly the model's weights."""
    is_plain = not (config.adapter or config.model.trust_remote_code or getattr(model, "is_quantized", False))
    if not is_plain or model.config.model_type not in FAMILIES:
        return False
    packed = {name: each.library for name, each in model.named_modules() if isinstance(each, PackedLinear)}
    inside = tuple(f"{name}." for name in packed)
    plain = {name: tensor for name, tensor in model.state_dict().items() if not name.startswith(inside)}
    with ExitStack() as stack:
        files = [stack.enter_context(safe_open(f, "pt")) for f in weight_files.in_folder(config.weights)]
        homes = {name: (file, name) for file in files for name in file.keys()}  # noqa: SIM118
        if model.config.tie_word_embeddings and _EMBEDDING in homes:
            homes.setdefault(_HEAD, homes[_EMBEDDING])
        biases = {f"{name}.bias" for name in packed} & homes.keys()
        if homes.keys() != {*plain, *biases, *(f"{name}.weight" for name in packed)}:
            return False

        def read(name: str) -> Any:
            file, stored_as = homes[name]
            return file.get_tensor(stored_as)

        with torch.no_grad():
            for name, tensor in plain.items():
                tensor.copy_(read(name))
            for name, library in packed.items():
                # A copy, since a tensor that is read as it is stored would keep its file open.
                bias = read(f"{name}.bias").float().clone() if f"{name}.bias" in biases else None
                model.set_submodule(name, PackedLinear(library, read(f"{name}.weight").float(), bias))
    return True
