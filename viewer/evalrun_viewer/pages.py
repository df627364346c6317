"""What each page shows. These functions block, and the server calls them in threads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from typing import Any

from evalrun.errors import InvalidInput
from evalrun.results.comparison import Comparison
from evalrun.storage import NotFound
from evalrun_viewer import boards, index
from evalrun_viewer.ballots import BallotBox, new_ballot
from evalrun_viewer.shelf import Shelf, Shelved

Query = Mapping[str, str]
Shown = dict[str, Any]
_PAGE_ROWS = 25


@dataclass(frozen=True)
class Paged:
    items: Sequence[Any]
    number: int
    pages: int
    total: int


class Pages:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._box = shelf, BallotBox(shelf)
        self._compared = lru_cache(4)(self._comparison)

    def leaderboard(self, query: Query) -> Shown:
        results = boards.latest(self._shelf.results())
        found = boards.boards(results, query.get("evaluator", ""), query.get("metric", ""))
        return {
            "boards": found,
            "results": results,
            "root": self._shelf.root,
            "unreadable": self._shelf.unreadable,
        }

    def runs(self, query: Query) -> Shown:
        return {"paged": _paged(self._shelf.results(), query)}

    def run(self, query: Query) -> Shown:
        shelved = self._shelf.get(query.get("id", ""))
        labels = shelved.summary.evaluators.keys()
        others = [
            each
            for each in self._shelf.results()
            if each is not shelved and labels & each.summary.evaluators.keys()
        ]
        return {"shelved": shelved, "others": others}

    def samples(self, query: Query) -> Shown:
        shelved, label = self._evaluator(query)
        samples = self._shelf.index(shelved, label)
        rows = samples.select(query.get("only", ""), query.get("group", ""), query.get("q", ""))
        if "row" in query:
            rows = [row for row in rows if str(row.line) == query["row"]]
        paged = _paged(rows, query)
        shown = {
            "cards": list(map(samples.card, paged.items)),
            "counts": samples.counts,
            "filters": index.FILTERS,
        }
        return shown | {"shelved": shelved, "label": label, "paged": paged}

    def compare(self, query: Query) -> Shown:
        first, second = (self._shelf.get(query.get(side, "")) for side in "ab")
        labels = [
            label
            for label, result in second.summary.evaluators.items()
            if label in first.summary.evaluators
            and not (result.arena or first.summary.evaluators[label].arena)
        ]
        if (label := query.get("evaluator") or next(iter(labels), "")) not in labels:
            raise InvalidInput("These two results have no such evaluator in common.")
        before, after = (self._shelf.index(each, label) for each in (first, second))
        compared = self._compared(first, second, label)
        paged = _paged(compared["pairs"], query)
        rows = [(before.card(a), after.card(b), index.has_flipped(a, b)) for a, b in paged.items]
        return compared | {
            "first": first,
            "second": second,
            "label": label,
            "labels": labels,
            "paged": paged,
            "rows": rows,
        }

    def arenas(self, query: Query) -> Shown:
        results = boards.latest(self._shelf.results())
        return {
            "arenas": [
                (each, label) for each in results for label, r in each.summary.evaluators.items() if r.arena
            ]
        }

    def arena(self, query: Query) -> Shown:
        shelved, label = self._evaluator(query)
        result, source = shelved.summary.evaluators[label], query.get("votes", "both")
        if not result.arena:
            raise NotFound("This evaluator is no arena.")
        ring = self._box.ring(shelved, label)
        human, left_out = self._box.count(shelved, label)
        battles = {"both": ring.judged() + human, "judge": ring.judged(), "human": human}
        rated = ring.rate(battles[source], result.arena.anchor) if battles.get(source) else None
        shown = {
            "shelved": shelved,
            "label": label,
            "source": source,
            "left_out": left_out,
            "can_vote": bool(ring.contests),
        }
        return shown | {
            "counts": {name: len(each) for name, each in battles.items()},
            "rated": rated if ring.contests else (result.ratings, result.arena),
        }

    def vote(self, query: Query) -> Shown:
        shelved, label = self._evaluator(query)
        ring = self._box.ring(shelved, label)
        if not ring.contests:
            raise InvalidInput(
                "This evaluator has no two responses to one question, so there is nothing to vote on."
            )
        cards = [ring.index.card(ring.index.rows[each.line - 1]) for each in ring.draw()]
        answers = [(card.line, card.added["pred"]) for card in cards]
        asked = cards[0].added["details"]["elo"]["asked"]
        return {
            "shelved": shelved,
            "label": label,
            "asked": asked,
            "answers": answers,
            "ballot": new_ballot(),
        }

    def cast(self, query: Query, form: Query) -> None:
        lines = [_number(form.get(side, "")) for side in "AB"]
        self._box.cast(*self._evaluator(query), form.get("ballot", ""), lines, form.get("winner", ""))

    def _evaluator(self, query: Query) -> tuple[Shelved, str]:
        shelved = self._shelf.get(query.get("id", ""))
        return shelved, shelved.result.label(query.get("evaluator"))

    def _comparison(self, first: Shelved, second: Shelved, label: str) -> Shown:
        indexes = [self._shelf.index(each, label) for each in (first, second)]
        pairs = index.paired(*indexes)
        comparison = Comparison(first.result, second.result, label, *(each.samples() for each in indexes))
        return {
            "pairs": pairs,
            "flipped": sum(index.has_flipped(*pair) for pair in pairs),
            "differences": {metric: comparison.difference(metric) for metric in comparison.metrics},
            "warnings": comparison.warnings(),
        }


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def _paged(items: Sequence[Any], query: Query) -> Paged:
    pages = max(1, ceil(len(items) / _PAGE_ROWS))
    number = min(max(_number(query.get("page", "")), 1), pages)
    return Paged(items[(number - 1) * _PAGE_ROWS : number * _PAGE_ROWS], number, pages, len(items))
