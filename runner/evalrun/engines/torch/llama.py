"""A pass of Llama and its closest relatives on a CPU, where the small steps between products take a fifth.

It calls the stock model's own layers, but works in place, and ends early for tokens that are not scored.
"""

from typing import Any

import torch
from torch import Tensor

from evalrun.engines.torch import model_code
from evalrun.engines.torch.attention import Attend
from evalrun.engines.torch.matmul import PackedLinear

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")


def suits(model: Any) -> bool:
    """Packed layers show that the model is in float32 on a CPU. The pass would skip a hook or a patch."""
    is_relative = model.config.model_type in FAMILIES and model.config.hidden_act == "silu"
    return is_relative and isinstance(model.lm_head, PackedLinear) and model_code.is_stock(model)


def logits(model: Any, tokens: Tensor, positions: Tensor, outputs: Tensor, attend: Attend) -> Any:
    body = model.model
    hidden = body.embed_tokens(tokens)
    cos, sin = (each[0, :, None].unflatten(-1, (2, -1)) for each in body.rotary_emb(hidden, positions[None]))
    sines = -sin[:, :, 0], sin[:, :, 1]
    for index, layer in enumerate(body.layers):
        own, mlp = layer.self_attn, layer.mlp
        normed, shape = _normed(hidden, layer.input_layernorm), (len(tokens), -1, own.head_dim)
        query, key, value = (each(normed).view(shape) for each in (own.q_proj, own.k_proj, own.v_proj))
        if model.config.model_type == "qwen3":
            query, key = _normed(query, own.q_norm), _normed(key, own.k_norm)
        query, key = _rotated(query, cos, *sines), _rotated(key, cos, *sines)
        query, key, value = (each.transpose(0, 1) for each in (query, key, value))
        attended = attend(index, query, key, value, own.scaling).transpose(0, 1).flatten(1)
        if layer is body.layers[-1]:
            hidden, attended = hidden[outputs], attended[outputs]
        hidden += own.o_proj(attended)
        normed = _normed(hidden, layer.post_attention_layernorm)
        gate = torch.nn.functional.silu(mlp.gate_proj(normed), inplace=True)
        hidden += mlp.down_proj(gate.mul_(mlp.up_proj(normed)))
    return model.lm_head(_normed(hidden, body.norm))


def _normed(states: Tensor, norm: Any) -> Any:
    squares = torch.linalg.vector_norm(states, dim=-1, keepdim=True).square_()
    return (states * squares.div_(states.shape[-1]).add_(norm.variance_epsilon).rsqrt_()).mul_(norm.weight)


def _rotated(states: Tensor, cos: Tensor, first_sine: Tensor, second_sine: Tensor) -> Tensor:
    halves = states.view(*states.shape[:2], 2, -1)
    rotated = halves * cos
    (first, second), (new_first, new_second) = halves.unbind(2), rotated.unbind(2)
    new_first.addcmul_(second, first_sine)
    new_second.addcmul_(first, second_sine)
    return rotated.flatten(2)
