"""vLLM's engine arguments for a model: our defaults, then the user's engineArgs, then what the plan pins."""

import difflib
from collections.abc import Collection
from typing import Any

from evalrun.engines import checkpoint
from evalrun.engines.base import EngineConfig
from evalrun.engines.vllm.scoring import MOST_CANDIDATES
from evalrun.errors import InvalidInput

_HAS_A_FIELD = {
    "model": "name",
    "revision": "revision",
    "tokenizer": "tokenizer",
    "dtype": "dtype",
    "max_model_len": "maxModelLen",
    "quantization": "quantization",
    "trust_remote_code": "trustRemoteCode",
    "hf_token": "tokenSecretRef",
}
# Scores rest on these: the model's own sampling defaults stay out, and log-probabilities stay raw.
_FIXED = {
    "generation_config": "vllm",
    "override_generation_config": {},
    "logprobs_mode": "raw_logprobs",
    "max_logprobs": MOST_CANDIDATES,
}
# On a CPU compiling takes minutes, and the default block of 128 tokens leaves little to reuse.
_CPU_DEFAULTS = {"enforce_eager": True, "block_size": 32}
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


def model_length(window: int, architecture: Any) -> int:
    """vLLM keeps a place for a token that it only predicts. Add one where that changes nothing else."""
    positions = getattr(architecture.get_text_config(), "max_position_embeddings", window)
    return window + 1 if window < positions and window != checkpoint.rope_switch(architecture) else window


def engine_arguments(config: EngineConfig, length: int, known: Collection[str]) -> dict[str, Any]:
    given = {name.replace("-", "_"): value for name, value in config.model.engine_args.items()}
    for name in given:
        _check_name(name, known)
    pipeline = given.get("pipeline_parallel_size", 1)
    if not isinstance(pipeline, int) or pipeline < 1:
        raise InvalidInput("model.engineArgs.pipeline_parallel_size must be a whole number above 0.")
    defaults = {
        "tensor_parallel_size": max(1, config.gpus // pipeline),
        "disable_log_stats": True,
        **({} if config.gpus else _CPU_DEFAULTS),
    }
    if given.get("load_format") in ("pt", "npcache") and not config.model.trust_remote_code:
        raise InvalidInput("model.engineArgs.load_format reads pickled weights; that needs trustRemoteCode.")
    pinned = {
        "model": config.weights,
        "tokenizer": config.tokenizer or config.weights,
        "dtype": config.dtype,
        "max_model_len": length,
        "quantization": config.model.quantization,
        "trust_remote_code": config.model.trust_remote_code,
    }
    return defaults | given | pinned | _FIXED | (_adapter_arguments(config) if config.adapter else {})


def _adapter_arguments(config: EngineConfig) -> dict[str, Any]:
    rank = checkpoint.read_adapter_rank(config)
    return {
        "enable_lora": True,
        "max_lora_rank": next((r for r in _LORA_RANKS if r >= rank), rank),
        # Otherwise vLLM wraps the output head too, which then fails on a prompt's log-probabilities.
        "lora_target_modules": checkpoint.read_adapted_modules(config),
    }


def _check_name(name: str, known: Collection[str]) -> None:
    place = f"model.engineArgs.{name}"
    if name in _HAS_A_FIELD:
        raise InvalidInput(f"{place} has a field of its own. Use model.{_HAS_A_FIELD[name]}.")
    if name in _FIXED:
        raise InvalidInput(f"{place} is set by evalrun, since scores depend on it. Remove it.")
    if name not in known:
        hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, 1))
        raise InvalidInput(f"{place} is not an engine argument of the installed vLLM.{hint}")
