"""Replies that started together. They read one copy of their common prefix, and each a tail of its own.

Queries are multiplied by keys in float32. Qwen2.5's keys give logits of hundreds, which 16 bits round by
more than the differences that decide attention.
"""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from evalrun.engines.encoding import shared_length
from evalrun.engines.jobs import GenerationJob
from evalrun.engines.torch.packed import Chunk

# Twice as fast as the three steps apart. No public function of torch returns the denominator.
_FUSED = getattr(torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu", None)
_FIRST_PORTION = 1024


def _portion(reply: GenerationJob) -> int:
    """New tokens to make room for. Few replies use a large budget, so room is given as they grow."""
    return min(reply.budget - len(reply.tokens), max(_FIRST_PORTION, len(reply.tokens)))


def slots_needed(replies: Sequence[GenerationJob], shared: int) -> int:
    """Tokens whose keys and values a batch of these replies holds at most."""
    tail = max(len(reply.prompt) + len(reply.tokens) for reply in replies) - shared
    return shared + len(replies) * (tail + max(map(_portion, replies)))


def slot_bytes(planes: Sequence[Tensor]) -> int:
    """Of one token's keys and values in a tail."""
    return sum(plane[:, 0].numel() * _tail_dtype(index, plane).itemsize for index, plane in enumerate(planes))


def _tail_dtype(index: int, plane: Tensor) -> torch.dtype:
    """Converting the keys anew for each token would take longer than the product."""
    return plane.dtype if index % 2 else torch.float32


class DecodeBatch:
    """Tails are aligned at their ends, so that every step writes one column for all rows."""

    def __init__(self, candidates: Sequence[GenerationJob]) -> None:
        self.replies: list[GenerationJob] = []
        self._shared = shared_length(*(reply.context for reply in candidates))
        self._lengths = {reply: len(reply.context) for reply in candidates}
        self._width = max(self._lengths.values()) - self._shared
        self._shape = len(candidates), self._width + max(map(_portion, candidates))
        self._prefixes: list[Tensor] = []
        """Like a branch's planes."""
        self._tails: list[Tensor] = []
        """Likewise, each [rows, heads, columns, features]."""
        self._starts: list[int] = []

    @property
    def slots(self) -> int:
        return self._shared + self._shape[0] * self._shape[1]

    @property
    def is_full(self) -> bool:
        return self._width == self._shape[1]

    def join(
        self, replies: Sequence[tuple[int, GenerationJob]], planes: Sequence[Tensor], chunk: Chunk
    ) -> None:
        """Copy the keys and values of the prompts that end at these nodes, from where a branch holds them."""
        nodes = [node for node, _ in replies]
        if not self._tails:
            rows, columns = self._shape
            shared = chunk.slots(nodes[0])[: self._shared]
            self._prefixes = [plane.index_select(1, shared) for plane in planes]
            self._tails = [
                plane.new_empty(rows, len(plane), columns, plane.shape[2], dtype=_tail_dtype(index, plane))
                for index, plane in enumerate(planes)
            ]
        # Padding is masked but still multiplied, so it must hold numbers: those of earlier tokens.
        slots, first = chunk.last_slots(nodes, self._width), len(self.replies)
        for tail, plane in zip(self._tails, planes, strict=True):
            tail[first : first + len(nodes), :, : self._width] = plane[:, slots].transpose(0, 1)
        self.replies += [reply for _, reply in replies]
        self._starts += [self._shared + self._width - self._lengths[reply] for _, reply in replies]

    def leave(self, ended: Collection[GenerationJob]) -> None:
        """The last rows take the places of those that leave."""
        staying = [row for row, reply in enumerate(self.replies) if reply not in ended]
        count = len(staying)
        gaps = [row for row in range(count) if self.replies[row] in ended]
        if gaps:
            last = staying[-len(gaps) :]
            targets, sources = torch.tensor([gaps, last], device=self._tails[0].device)
            for tail in self._tails:
                tail[targets, :, : self._width] = tail[sources, :, : self._width]
            for gap, row in zip(gaps, last, strict=True):
                self.replies[gap], self._starts[gap] = self.replies[row], self._starts[row]
        has_shrunk = count < len(self.replies)
        del self.replies[count:], self._starts[count:]
        if has_shrunk and 0 < count <= self._shape[0] // 4:
            self._shrink()

    def advance(self) -> None:
        """Open the next column, before a pass."""
        self._width += 1
        self._first = min(self._starts)
        columns = torch.arange(self._first, self._width, device=self._tails[0].device)
        padding = columns < torch.tensor(self._starts, device=columns.device)[:, None]
        self._mask = torch.where(padding, -torch.inf, 0.0)[:, None, None]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """The prefix takes part in each row's softmax as if it were a single token."""
        heads, rows, _ = key.shape
        keys, values = self._store(2 * layer, key), self._store(2 * layer + 1, value)
        queries = query.reshape(heads, -1, rows, query.shape[2])  # heads, group, rows, features
        prefix_keys, prefix_values = self._prefixes[2 * layer : 2 * layer + 2]
        summary, weight = (
            torch.unflatten(part, 1, queries.shape[1:3]).permute(2, 0, 1, 3)
            for part in _summarise(queries.flatten(1, 2), prefix_keys, prefix_values, scale)
        )
        scores = torch.add(self._mask, _products(queries.permute(2, 0, 1, 3), keys), alpha=scale)
        shares = torch.cat([weight, scores], -1).softmax(-1).to(value.dtype)
        output = torch.addcmul(shares[..., 1:] @ values, shares[..., :1], summary)
        return output.flatten(1, 2).transpose(0, 1)

    def _store(self, index: int, states: Tensor) -> Tensor:
        live = self._tails[index][: len(self.replies), :, self._first : self._width]
        live[:, :, -1] = states.transpose(0, 1)
        return live

    def _shrink(self) -> None:
        """Give back the memory of the rows that left, so that others can start."""
        rows = len(self.replies)
        self._shape = rows, self._shape[1]
        for index, tail in enumerate(self._tails):
            self._tails[index] = torch.empty_like(tail[:rows])
            self._tails[index][:, :, : self._width] = tail[:rows, :, : self._width]


def _summarise(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """Attention's output, and the logarithm of its softmax's denominator."""
    if _FUSED and queries.is_cpu and keys.numel() and keys.shape == values.shape:
        output, weight = _FUSED(queries[None], keys[None], values[None], scale=scale)
        return output[0], weight[0, ..., None]
    scores = _products(queries, keys).mul_(scale)
    return scores.softmax(-1).to(values.dtype) @ values, scores.logsumexp(-1, keepdim=True)


def _products(queries: Tensor, keys: Tensor) -> Tensor:
    return queries.float() @ keys.float().mT
