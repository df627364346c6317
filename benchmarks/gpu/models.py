"""Models with random weights and a tokenizer for them, made on the spot."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from benchmarks.gpu.workloads import WINDOW

END = "<|endoftext|>"
LLAMA_1B = {
    "vocab_size": 128_256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
}
SMALL = {
    "vocab_size": 4096,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
}
# Small models that run other code than Llama: the engine's plain path, and the experts' kernels.
OTHER_FAMILIES = {
    "mistral": {"sliding_window": 64},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64},
}

# For swaps. Its heads have a size that all of vLLM's attention kernels take.
TIED = SMALL | {"hidden_size": 256, "head_dim": 64}
UNTIED = TIED | {"tie_word_embeddings": False, "attention_bias": True}
# The heads of Qwen2.5-7B that share one key.
QWEN = SMALL | {
    "hidden_size": 896,
    "num_attention_heads": 7,
    "num_key_value_heads": 1,
    "head_dim": 128,
    "attention_bias": True,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
}
KEY_OUTLIER, QUERY_OUTLIER = 27.0, 3.5
_ADAPTED, _RANK = ("q_proj", "v_proj", "o_proj", "down_proj"), 8


def word_tokenizer(texts: Iterable[str], size: int) -> Any:
    """One token for each word, so that a reply's text gives back exactly the tokens that were chosen."""
    splitter = Whitespace()
    pieces = {piece for text in texts for piece in text.split()}
    words = [END, *sorted({word for piece in pieces for word, _ in splitter.pre_tokenize_str(piece)})]
    if len(words) > size:
        raise ValueError(f"The tasks have {len(words)} different words, and the model only {size} tokens.")
    words += [f"unused{id_}" for id_ in range(len(words), size)]
    tokenizer = Tokenizer(WordLevel({word: id_ for id_, word in enumerate(words)}, unk_token=END))
    tokenizer.pre_tokenizer = splitter
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=END, pad_token=END, clean_up_tokenization_spaces=False
    )


def build(family: str, shape: dict[str, Any], device: str = "cpu", seed: int = 0) -> Any:
    settings = {
        "max_position_embeddings": 2 * WINDOW,
        "initializer_range": shape["hidden_size"] ** -0.5,
        "tie_word_embeddings": True,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    torch.manual_seed(seed)
    with torch.device(device):
        config = AutoConfig.for_model(family, **settings | shape)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).requires_grad_(False)
    # The end token is then never the best, so every tool writes replies of the same length.
    model.get_output_embeddings().weight[0] = 0
    for weight in model.parameters():
        if weight.dim() == 1:  # norms and biases, or a swap could keep the old ones unnoticed
            weight += 0.1 * torch.randn_like(weight)
    return model


def add_outliers(model: Any) -> Any:
    """Biases of Qwen2.5's size, in the features that RoPE turns slowly. They add hundreds to every logit."""
    for layer in model.model.layers:
        signs = torch.randn(2, 16).sign()
        layer.self_attn.k_proj.bias.view(-1, 2, 64)[..., -16:] = KEY_OUTLIER * signs
        layer.self_attn.q_proj.bias.view(-1, 2, 64)[..., -16:] = QUERY_OUTLIER * signs
    return model


def adapt(model: Any, folder: Path, seed: int) -> Any:
    """Saves a LoRA adapter of the model in peft's format, and adds it to the weights in float32."""
    torch.manual_seed(seed)
    tensors = {}
    for name, layer in model.float().named_modules():
        if name.endswith(_ADAPTED):
            down = (torch.randn(_RANK, layer.in_features) * layer.in_features**-0.5).bfloat16()
            up = (torch.randn(layer.out_features, _RANK) * 0.5 * _RANK**-0.5).bfloat16()
            layer.weight += up.float() @ down.float()
            tensors |= {f"base_model.model.{name}.lora_{k}.weight": v for k, v in (("A", down), ("B", up))}
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": _RANK, "lora_alpha": _RANK, "target_modules": _ADAPTED}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return model
