"""Which responses meet.

Within a budget, pairs of models take turns, each going through its questions in an order of its own.
A battle's turn depends on its two models alone. So a new model can push old battles out of the
budget, but never brings in one that old models had not fought.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

from evalrun.core.hashing import digest

_PRIME = 2**127 - 1


@dataclass(frozen=True)
class Pairing:
    battles: list[tuple[int, int]]
    """Positions of two responses; the first one's model is first in the alphabet."""
    possible: int


def pair(responses: Mapping[int, tuple[str, str]], budget: int, seed: int) -> Pairing:
    """`responses` gives model and question by position. Second responses to a question meet each other."""
    by_model: dict[str, dict[int, int]] = defaultdict(dict)
    seen: Counter[tuple[str, str]] = Counter()
    for position, (model, question) in responses.items():
        seen[model, question] += 1
        by_model[model][_number(question, seen[model, question])] = position

    def turns() -> Iterator[tuple[int, int, int, int]]:
        for first, second in combinations(sorted(by_model), 2):
            shuffle = _number(seed, first, second)
            shared = by_model[first].keys() & by_model[second].keys()
            for turn, (draw, key) in enumerate(sorted((key * shuffle % _PRIME, key) for key in shared)):
                yield turn, draw, by_model[first][key], by_model[second][key]

    answered = Counter(key for questions in by_model.values() for key in questions)
    return Pairing(
        battles=[(first, second) for _, _, first, second in heapq.nsmallest(budget, turns())],
        possible=sum(models * (models - 1) // 2 for models in answered.values()),
    )


def _number(*parts: str | int) -> int:
    return int(digest(parts), 16)
