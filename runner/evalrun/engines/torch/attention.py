"""Attention over a trie. The model's layers call it in place of their own; network.py arranges that."""

from collections.abc import Callable

import torch
from torch import Tensor

from evalrun.engines.vocabulary import Tokens

Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]
"""(layer, query, key, value, scale) to the output. Every tensor is [heads, tokens, features]."""

_TAKE_GROUPED_HEADS = {"cpu"}
"""Few GPU kernels take both a mask and heads that share their keys. There those go in as more queries."""


def visibility(depths: Tensor, kept: int) -> Tensor:
    """[node, slot]: whether a slot holds the node or one of its ancestors.

    The slots are `kept` ancestors of the first node, then the nodes in depth-first order. A slot's
    subtree ends at the first later node that is no deeper than it.
    """
    slots = torch.arange(kept + len(depths), device=depths.device)
    own = slots[kept:, None]
    closes = (depths[:, None] <= torch.cat([slots[:kept], depths])) & (own > slots)
    ends = torch.where(closes, own, len(slots)).amin(0)
    return (slots <= own) & (own < ends)


class Branch:
    """Keys and values of the trie's current branch, followed by those of the chunk being computed."""

    def __init__(self) -> None:
        self.tokens: Tokens = []
        self.planes: list[Tensor] = []
        """Layer by layer its keys, then its values, each [heads, slots, features]."""

    def attend_to(self, visible: Tensor) -> Attend:
        """Attention for one chunk, which also stores the chunk's keys and values."""
        count, end = visible.shape
        takes_groups = visible.device.type in _TAKE_GROUPED_HEADS
        masks: dict[int, Tensor] = {}

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            keys, values = self._store(2 * layer, key, end), self._store(2 * layer + 1, value, end)
            group = 1 if takes_groups else len(query) // len(key)
            if group not in masks:
                masks[group] = torch.where(visible, 0.0, -torch.inf).to(query.dtype).repeat(group, 1)
            queries = query.reshape(1, len(query) // group, group * count, -1)
            output = torch.nn.functional.scaled_dot_product_attention(
                queries, keys[None], values[None], masks[group], scale=scale, enable_gqa=takes_groups
            )
            return output.reshape(len(query), count, -1)

        return attend

    def keep(self, slots: Tensor, unmoved: int) -> None:
        """Make `slots` the branch. The first `unmoved` of them are in place already."""
        if int(slots[-1]) >= len(slots):
            moved = slots[unmoved:]
            for plane in self.planes:
                plane[:, unmoved : len(slots)] = plane.index_select(1, moved)

    def _store(self, index: int, states: Tensor, end: int) -> Tensor:
        heads, count, features = states.shape
        if index == len(self.planes):
            self.planes.append(states.new_empty(heads, 0, features))
        if self.planes[index].shape[1] < end:
            grown = states.new_empty(heads, end + end // 2, features)
            grown[:, : end - count] = self.planes[index][:, : end - count]
            self.planes[index] = grown
        self.planes[index][:, end - count : end] = states
        return self.planes[index][:, :end]
