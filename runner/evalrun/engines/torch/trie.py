"""Lays token sequences out as a trie, depth first, so that a shared prefix appears once.

The depths alone then say which node sees which; see attention.py.
"""

from dataclasses import dataclass, field

from evalrun.engines.encoding import shared_length
from evalrun.engines.vocabulary import Tokens


@dataclass
class Trie:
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
