"""The fast path for prompts: a trie goes through the model in chunks, with no padding."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor

from evalrun.engines.encoding import shared_length
from evalrun.engines.jobs import Span, TokenScore, joined
from evalrun.engines.torch.attention import Branch, visibility
from evalrun.engines.torch.network import Network
from evalrun.engines.vocabulary import Tokens


@dataclass
class Trie:
    """Token sequences laid out depth first, so that a shared prefix appears once.

    The depths alone then say which node sees which; see attention.py.
    """

    path: Tokens
    """The branch that was laid last. At first it is the one whose keys and values are still cached."""
    tokens: Tokens = field(default_factory=list)
    depths: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._cached = len(self.path)
        self._nodes = [-1] * self._cached

    def add(self, tokens: Tokens, start: int) -> list[int]:
        """Add a sequence, and return the nodes of its positions from `start` on."""
        shared = shared_length(self.path, tokens)
        if start < min(shared, self._cached):
            # The cache holds no outputs, so these positions have to be computed again.
            shared = start
        if shared < len(tokens):
            self._cached = min(self._cached, shared)
            self._nodes[shared:] = range(len(self.tokens), len(self.tokens) + len(tokens) - shared)
            self.tokens += tokens[shared:]
            self.depths += range(shared, len(tokens))
            self.path = tokens
        return self._nodes[start : len(tokens)]


@dataclass(frozen=True)
class Chunk:
    """One pass. The branch holds its keys and values until the next chunk is asked for."""

    rows: dict[int, int]
    """For each wanted node of this chunk, its row of `logits`."""
    logits: Tensor
    start: int
    visible: Tensor

    def slots(self, node: int) -> Tensor:
        """Where the branch holds the node's whole sequence."""
        return self.visible[node - self.start].nonzero()[:, 0]

    def last_slots(self, nodes: list[int], count: int) -> Tensor:
        """[node, count]: the same for the ends of several sequences. A short one repeats its first slot."""
        lengths = self.visible[[node - self.start for node in nodes]].cumsum(1)
        wanted = lengths[:, -1:] + torch.arange(1 - count, 1, device=lengths.device)
        return torch.searchsorted(lengths, wanted.clamp_min(1))


def cuts(depths: list[int], size: int) -> Iterator[tuple[int, int]]:
    """Chunks of at most `size` nodes, equal between the ends of long branches.

    Nodes that shared a chunk with such an end would attend to all of its branch, only to mask it.
    """
    edges = [0]
    for node in range(1, len(depths)):
        if min(depths[node - 1] - depths[node], node - edges[-1], len(depths) - node) > size:
            edges.append(node)
    for first, last in pairwise([*edges, len(depths)]):
        count = -(-(last - first) // size)
        yield from pairwise(first + (last - first) * edge // max(1, count) for edge in range(count + 1))


def run(network: Network, branch: Branch, trie: Trie, wanted: set[int], size: int) -> Iterator[Chunk]:
    """Compute a trie that was laid on `branch`, in chunks of at most `size` nodes."""
    for start, end in cuts(trie.depths, size):
        depths = trie.depths[start:end]
        nodes = [node for node in range(start, end) if node in wanted]
        visible = visibility(network.tensor(depths), depths[0])
        outputs = [node - start for node in nodes]
        logits = network.packed(trie.tokens[start:end], depths, outputs, branch.attend_to(visible))
        chunk = Chunk({node: row for row, node in enumerate(nodes)}, logits, start, visible)
        yield chunk
        branch.keep(chunk.slots(end - 1), min(depths))
    branch.tokens = trie.path


def score(
    network: Network, branch: Branch, spans: Sequence[Span], size: int
) -> Iterator[list[tuple[Span, TokenScore]]]:
    """After each pass, the spans that it completed with their scores."""
    trie = Trie(branch.tokens)
    reads: dict[int, list[tuple[Span, int]]] = defaultdict(list)
    for span in spans:
        nodes = trie.add(span.tokens[:-1], span.first - 1)
        for node, target in zip(nodes, span.tokens[span.first :], strict=True):
            reads[node].append((span, target))
    parts: dict[Span, list[TokenScore]] = defaultdict(list)
    for chunk in run(network, branch, trie, set(reads), size):
        due = [(span, row, target) for node, row in chunk.rows.items() for span, target in reads[node]]
        values = token_scores(chunk.logits, [row for _, row, _ in due], [target for _, _, target in due])
        completed = []
        for (span, _, _), value in zip(due, values, strict=True):
            parts[span].append(value)
            if len(parts[span]) == len(span.tokens) - span.first:
                completed.append((span, joined(parts.pop(span))))
        yield completed


def token_scores(logits: Tensor, rows: list[int], targets: list[int]) -> list[TokenScore]:
    """Overwrites float32 logits, since a second tensor of their size would double the memory."""
    logits = logits.float()
    torch.log_softmax(logits, -1, out=logits)
    scored = logits[rows, targets]
    # Values are compared, as on vLLM, so that both tokens of a tie in 16 bits are greedy.
    return list(map(TokenScore, scored.tolist(), (scored >= logits.amax(-1)[rows]).tolist()))


def argmax(logits: Tensor) -> Tensor:
    """Of each row. On a CPU, numpy's is many times as fast as torch's."""
    if logits.is_cpu and logits.dtype == torch.float32:
        return torch.from_numpy(logits.numpy().argmax(-1))
    return logits.argmax(-1)
