"""The fast path for generation: continuous batching, where replies start as soon as others end."""

from collections import defaultdict, deque
from collections.abc import Iterator

import torch
from torch import Tensor

from evalrun.engines.encoding import shared_length
from evalrun.engines.jobs import Finished, GenerationJob
from evalrun.engines.torch import packed, sampling
from evalrun.engines.torch.attention import Branch
from evalrun.engines.torch.decode_batch import DecodeBatch, slots_needed
from evalrun.engines.torch.limits import BatchLimits
from evalrun.engines.torch.network import Network
from evalrun.engines.torch.packed import Trie


class Decoder:
    def __init__(self, network: Network, branch: Branch, limits: BatchLimits) -> None:
        self.waiting: deque[GenerationJob] = deque()
        self._network = network
        self._branch = branch
        self._limits = limits
        self._batches: list[DecodeBatch] = []

    def __bool__(self) -> bool:
        return bool(self.waiting or self._batches)

    def work(self) -> Iterator[Finished]:
        """Start the replies that fit, or else add a token to each running one. Yields after each pass."""
        if admitted := self._admit():
            yield from self._start(admitted)
        else:
            yield self._decode()

    def _admit(self) -> list[GenerationJob]:
        rows = self._limits.rows - sum(len(batch.replies) for batch in self._batches)
        slots = self._limits.slots - sum(batch.slots for batch in self._batches)
        # Each batch adds attention calls to every pass, so wait until a sizeable one can start.
        if not self.waiting or rows < self._limits.rows / 4 or slots < self._limits.slots / 4:
            return []
        chosen: list[GenerationJob] = []
        prefix = self.waiting[0].context
        while self.waiting and len(chosen) < rows:
            prefix = prefix[: shared_length(prefix, self.waiting[0].context)]
            if (chosen or self._batches) and slots_needed([*chosen, self.waiting[0]], len(prefix)) > slots:
                break
            chosen.append(self.waiting.popleft())
        return chosen

    def _start(self, replies: list[GenerationJob]) -> Iterator[Finished]:
        batch, trie = DecodeBatch(replies), Trie(self._branch.tokens)
        at_node: dict[int, list[GenerationJob]] = defaultdict(list)
        for reply in replies:
            at_node[trie.add(reply.context, len(reply.context) - 1)[0]].append(reply)
        for chunk in packed.run(self._network, self._branch, trie, set(at_node), self._limits.chunk):
            due = [(node, reply) for node in chunk.rows for reply in at_node[node]]
            logits = chunk.logits[[chunk.rows[node] for node, _ in due]]
            finished: Finished = []
            going_on = []
            for (node, reply), token in zip(due, sampling.choose(logits, [r for _, r in due]), strict=True):
                if outcome := reply.add(token):
                    finished.append((reply.key, outcome))
                else:
                    going_on.append((node, reply))
            if going_on:
                batch.join(going_on, self._branch.planes, chunk)
            yield finished
        if batch.replies:
            self._batches.append(batch)

    def _decode(self) -> Finished:
        for batch in self._batches:
            batch.advance()
        replies = [reply for batch in self._batches for reply in batch.replies]
        tokens = [reply.tokens[-1] for reply in replies]
        positions = [len(reply.prompt) + len(reply.tokens) - 1 for reply in replies]
        logits = self._network.packed(tokens, positions, list(range(len(replies))), self._attend)
        chosen = zip(replies, sampling.choose(logits, replies), strict=True)
        ended = {reply: outcome for reply, token in chosen if (outcome := reply.add(token))}
        for batch in self._batches:
            batch.leave(ended)
            if batch.is_full:  # they start again from their tokens so far, with more room
                self.waiting.extendleft(batch.replies)
        self._batches = [batch for batch in self._batches if batch.replies and not batch.is_full]
        return [(reply.key, outcome) for reply, outcome in ended.items()]

    def _attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        sizes = [len(batch.replies) for batch in self._batches]
        parts = zip(
            self._batches, *(torch.split(each, sizes, 1) for each in (query, key, value)), strict=True
        )
        return torch.cat([batch.attend(layer, q, k, v, scale) for batch, q, k, v in parts], 1)
