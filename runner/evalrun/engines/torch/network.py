"""The stock transformers model, run either as it is or with our attention in place of its own."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from evalrun.engines.torch import llama
from evalrun.engines.torch.attention import Attend

_OURS = "evalrun"
# Arguments of an attention call that change nothing in it. A sliding window is kept out by length.
_HARMLESS = {"dropout", "position_ids", "use_cache", "is_causal", "sliding_window", "cache_position"}


class UnsupportedAttention(Exception):
    """The model asks for more than plain causal attention."""


@dataclass
class _Pass:
    attend: Attend
    layers: int = 0


class Network:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.device: torch.device = model.device
        self.computed_tokens = 0
        self.has_own_pass = False
        self._stock = model.config._attn_implementation

    def packed(self, tokens: list[int], positions: list[int], outputs: list[int], attend: Attend) -> Tensor:
        """Logits at the indices `outputs` of a flat run of tokens, which see each other through `attend`."""
        forward = llama.logits if self.has_own_pass else self._logits
        ids, places, kept = map(self.tensor, (tokens, positions, outputs))
        logits: Tensor = forward(self.model, ids, places, kept, attend)
        self.computed_tokens += len(tokens)
        return logits

    def plain(self, tokens: list[int], **arguments: Any) -> Any:
        self._use(self._stock)
        output = self.model(input_ids=self.tensor(tokens)[None], **arguments)
        self.computed_tokens += len(tokens)
        return output

    def stock(self) -> Any:
        """The model with its own attention."""
        self._use(self._stock)
        return self.model

    def tensor(self, numbers: list[int]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.long, device=self.device)

    def _logits(self, model: Any, tokens: Tensor, positions: Tensor, outputs: Tensor, attend: Attend) -> Any:
        self._use(_OURS)
        return model(
            input_ids=tokens[None],
            position_ids=positions[None],
            logits_to_keep=outputs,
            use_cache=False,
            evalrun_pass=_Pass(attend),
        ).logits[0]

    def _use(self, attention: str) -> None:
        if self.model.config._attn_implementation != attention:
            self.model.config._attn_implementation = attention


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    evalrun_pass: _Pass,
    scaling: float | None = None,
    **arguments: Any,
) -> tuple[Tensor, None]:
    extras = [name for name, given in arguments.items() if given is not None and given is not False]
    if attention_mask is not None or not _HARMLESS.issuperset(extras):
        raise UnsupportedAttention(f"its attention takes a mask or one of {extras}")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    output = evalrun_pass.attend(evalrun_pass.layers, query[0], key[0], value[0], scale)
    evalrun_pass.layers += 1
    return output.transpose(0, 1)[None].contiguous(), None


AttentionInterface.register(_OURS, _attention)
