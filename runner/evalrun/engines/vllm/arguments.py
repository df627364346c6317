"""vLLM's engine arguments for a model: our defaults, then the user's engineArgs, then what the plan pins."""

import difflib
from collections.abc import Callable, Collection
from typing import Any

from evalrun.core.errors import InvalidInput
from evalrun.engines import checkpoint
from evalrun.engines.base import EngineConfig
from evalrun.engines.vllm.checks import FIXED, given_arguments

WHAT_FITS = -1
"""As max_model_len: as much of the model's window as the KV cache holds."""
# From 0.34 vLLM would take all memory, and leave none for a prompt's log-probabilities.
_GPU_DEFAULTS = {"gpu_memory_utilization": 0.92}
# On a CPU compiling takes minutes, and the default block of 128 tokens leaves little to reuse.
_CPU_DEFAULTS = {"enforce_eager": True, "block_size": 32}
# It is given tokens and no images, so it needs neither a tokenizer of its own nor a vision tower.
_TEXT_ONLY = {"skip_tokenizer_init": True, "language_model_only": True}
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
# A logit, its float32 copy, its log-probability, and the comparison and sum that rank the token.
_BYTES_PER_LOGIT = 2 + 4 + 4 + 1 + 8
_FEWEST_STEP_TOKENS = 256
# The CPU build copies an adapter's weights for each token of a step. For this many they stay in the cache.
_CPU_ADAPTER_STEP_TOKENS = 512


def model_length(window: int, architecture: Any) -> int:
    """vLLM keeps a place for a token that it only predicts. Add one where that changes nothing else."""
    positions = getattr(architecture.get_text_config(), "max_position_embeddings", window)
    return window + 1 if window < positions and window != checkpoint.rope_switch(architecture) else window


def engine_arguments(config: EngineConfig, length: int, known: Collection[str]) -> dict[str, Any]:
    given = given_arguments(config.model)
    for name in given.keys() - known:
        hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, 1))
        raise InvalidInput(f"model.engineArgs.{name} is not an engine argument of the installed vLLM.{hint}")
    given.pop("data_parallel_size", None)  # engines/replicas.py starts one vLLM for each
    defaults = {
        **_parallel_arguments(config, given),
        "disable_log_stats": True,
        **(_with_images(config.most_images) if config.most_images else _TEXT_ONLY),
        **(_GPU_DEFAULTS if config.gpus else _CPU_DEFAULTS),
    }
    pinned = {
        "model": config.weights,
        "tokenizer": config.tokenizer or config.weights,
        "dtype": _dtype(config),
        "max_model_len": length,
        "quantization": config.model.quantization,
        "trust_remote_code": config.model.trust_remote_code,
        **(_streaming_arguments(config.streamed_from) if config.streamed_from else {}),
    }
    return defaults | given | pinned | FIXED | (_adapter_arguments(config) if config.adapter else {})


def step_tokens(
    config: EngineConfig, default: int, vocabulary_size: int, spare_bytes: float, is_v2: Callable[[], bool]
) -> int | None:
    """A bound on the tokens of a step; None where vLLM's `default` will do.

    For prompt log-probabilities the V1 model runner takes a row of the vocabulary's size for each token of
    one request in a step, and sets no memory aside for them. V2, a GPU's default, takes 1,024 rows at a time.
    """
    bound = min(default, _CPU_ADAPTER_STEP_TOKENS) if config.adapter and not config.gpus else default
    longest = bound if config.longest_scored is None else config.longest_scored
    affordable = max(_FEWEST_STEP_TOKENS, int(spare_bytes // (vocabulary_size * _BYTES_PER_LOGIT)))
    if affordable < min(bound, longest) and not is_v2():
        return affordable
    return bound if bound < default else None


def long_rope_switch(architecture: Any) -> int | None:
    rope = getattr(architecture.get_text_config(), "rope_parameters", None) or {}
    return checkpoint.rope_switch(architecture) if rope.get("rope_type") == "longrope" else None


def short_rope(architecture: Any) -> dict[str, Any]:
    """Overrides that give every position the encoding that transformers gives it in a short text."""
    text = architecture.get_text_config()
    rope = text.rope_parameters
    short = {"rope_parameters": rope | {"long_factor": rope["short_factor"]}}
    return short if text is architecture else {"text_config": short}


def _dtype(config: EngineConfig) -> str:
    """Prepare sees no GPU, and so pins bfloat16. vLLM's auto gives the same on each GPU that has it."""
    is_open = config.gpus and config.model.dtype == "auto" and config.dtype == "bfloat16"
    return "auto" if is_open else config.dtype


def _parallel_arguments(config: EngineConfig, given: dict[str, Any]) -> dict[str, Any]:
    """Across nodes the layers are divided, which asks least of the network between them."""
    if not config.nodes:
        return {"tensor_parallel_size": max(1, config.gpus // given.get("pipeline_parallel_size", 1))}
    on_each = max(1, config.gpus)
    devices = on_each * config.nodes.count
    stages = given.get("pipeline_parallel_size", devices // given.get("tensor_parallel_size", on_each))
    return {
        "tensor_parallel_size": max(1, devices // max(1, stages)),
        "pipeline_parallel_size": stages,
        "distributed_executor_backend": "mp",
        "nnodes": config.nodes.count,
        "master_addr": config.nodes.address,
    }


def _streaming_arguments(uri: str) -> dict[str, Any]:
    return {
        "model_weights": uri,
        "load_format": "runai_streamer",
        "worker_extension_cls": "evalrun.engines.vllm.streamer.Extension",
    }


def _with_images(most: int) -> dict[str, Any]:
    """vLLM sets memory aside for all that a prompt may hold."""
    return {"limit_mm_per_prompt": {"image": most, "video": 0, "audio": 0}}


def _adapter_arguments(config: EngineConfig) -> dict[str, Any]:
    rank = checkpoint.read_adapter_rank(config)
    return {
        "enable_lora": True,
        "max_lora_rank": next((r for r in _LORA_RANKS if r >= rank), rank),
        # Otherwise vLLM wraps the output head too, which then fails on a prompt's log-probabilities.
        "lora_target_modules": checkpoint.read_adapted_modules(config),
    }
