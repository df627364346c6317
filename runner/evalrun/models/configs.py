"""What a model's config.json says of its window, its precision and its position encoding."""

from typing import Any

from evalrun.core.errors import InvalidInput
from evalrun_api.model import Model

Settings = dict[str, Any]

_NESTED = ("thinker_config", "text_config", "llm_config", "language_config")
_WINDOW_FIELDS = (
    "max_position_embeddings",
    "n_positions",
    "n_ctx",
    "seq_length",
    "max_seq_len",
    "max_sequence_length",
)
DEFAULT_WINDOWS = {
    "gemma": 8192,
    "gemma2": 8192,
    "gemma3_text": 131072,
    "gemma3n_text": 32768,
    "gemma4_text": 131072,
    "llama": 2048,
    "mistral": 131072,
    "qwen2": 32768,
}
"""A nested config is saved without the values that are transformers' defaults, and prepare lacks that."""
_HALF = ("bfloat16", "float16")


def text_settings(config: Settings) -> Settings:
    """The language model's settings, which a multimodal model keeps in a config of their own."""
    for name in _NESTED:
        if isinstance(nested := config.get(name), dict):
            return config | text_settings(nested)
    return config


def window(model: Model, config: Settings) -> int | None:
    if model.max_model_len or model.endpoint:
        return model.max_model_len
    stated = next((config[name] for name in _WINDOW_FIELDS if config.get(name)), None)
    if not (found := stated or DEFAULT_WINDOWS.get(config.get("model_type", ""))):
        raise InvalidInput(f"The config.json of {model.name} states no context window. Set maxModelLen.")
    return int(found)


def dtype(model: Model, config: Settings, gpus: int) -> str:
    if model.dtype != "auto" or model.endpoint:
        return model.dtype
    own = config.get("dtype") or config.get("torch_dtype")
    # No kernel for quantised weights takes float32. On a GPU this is vLLM's own rule.
    if gpus or config.get("quantization_config") or model.quantization:
        return own if own in _HALF else "bfloat16"
    return "float32"


def rope_switch(config: Settings) -> int | None:
    """The length past which LongRoPE encodes all of a text's positions otherwise."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if (rope.get("rope_type") or rope.get("type")) not in ("longrope", "su"):
        return None
    return rope.get("original_max_position_embeddings") or config.get("original_max_position_embeddings")


def rope_follows_length(config: Settings, window: int) -> bool:
    """Whether vLLM, given this window, would encode the positions of a short text as those of a long one."""
    return window > (rope_switch(config) or window)
