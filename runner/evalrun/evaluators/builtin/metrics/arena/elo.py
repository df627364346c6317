"""elo: ratings from battles, recorded or judged. A row's own score is its share of wins.

A judge sees each battle in both orders, and each order counts half. Its failure is nobody's loss:
the battle is left out and counted. An empty response loses, and equal ones tie, without a judge.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from evalrun.core.errors import InvalidInput, InvalidRow, RunFailed
from evalrun.core.hashing import digest
from evalrun.datasets import as_text, lookup
from evalrun.evaluators.builtin import request_kinds
from evalrun.evaluators.builtin.metrics.arena.ratings import BattleLog
from evalrun.evaluators.builtin.metrics.base import Grader, Metric, per_reply
from evalrun.evaluators.builtin.metrics.judged import has_question, setting
from evalrun.evaluators.builtin.types import arena, arena_winners
from evalrun.results import arena_gates
from evalrun.results.formatting import listed
from evalrun.statistics.aggregates import WIN_RATE
from evalrun.tasks import verdicts
from evalrun.tasks.protocol import AnsweredRow, Grade
from evalrun.tasks.rows.row import Row
from evalrun.tasks.verdicts import Inquiry, Oracle
from evalrun_api.evaluator import Evaluator
from evalrun_api.gate import Gate
from evalrun_api.summary import EvaluatorResult

MOST_MODELS = 1000
_Battle = dict[str, Any]
"""One battle as a response's sample shows it."""
_PRIME = 2**127 - 1


@dataclass(frozen=True)
class Pairing:
    battles: list[tuple[int, int]]
    """Positions of two responses; the first one's model is first in the alphabet."""
    possible: int


def pair(responses: Mapping[int, tuple[str, str]], budget: int, seed: int) -> Pairing:
    """Which responses meet.

    Within a budget, pairs of models take turns, each going through its questions in an order of its own. A
    battle's turn depends on its two models alone. So a new model can push old battles out of the budget, but
    never brings in one that old models had not fought.

    `responses` gives model and question by position. Second responses to a question meet each other.
    """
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


class Tournament:
    def __init__(self, evaluator: Evaluator) -> None:
        self._settings, self._max_invalid = evaluator.arena_settings, evaluator.max_invalid
        if self._settings.collect:
            raise InvalidInput("A run with arena.collect rates nothing. Remove metrics.", "InvalidSpec")
        self._model_column = str(evaluator.dataset.keys.get("model", "model"))
        self._models: set[str] = set()
        self._answered_by: dict[str, set[str]] = defaultdict(set)
        self._has_battles = False
        self._log = BattleLog()
        self._failures: list[InvalidRow] = []
        self._left_out = 0

    def observe(self, row: Row) -> None:
        if _is_response(row):
            self._models.add(row.keys["model"])
            self._answered_by[_question(row)].add(row.keys["model"])
        else:
            self._models.update((row.keys["modelA"], row.keys["modelB"]))
            self._has_battles = True

    def check(self) -> bool:
        anchor, needs_judge = self._settings.anchor, any(len(each) > 1 for each in self._answered_by.values())
        if len(self._models) > MOST_MODELS:
            problem = f"The rows name more than {MOST_MODELS} models. Check the columns in dataset.keys."
        elif not (needs_judge or self._has_battles):
            problem = "There is no battle: no two models answered the same question."
        elif anchor and anchor not in self._models:
            problem = f"arena.anchor is {anchor}, but the models are {listed(sorted(self._models))}."
        else:
            return needs_judge
        raise InvalidInput(problem, "InvalidData")

    def check_gate(self, gate: Gate) -> None:
        arena_gates.check(gate)

    def inquiries(self, answered_rows: Iterable[AnsweredRow]) -> Iterator[Inquiry]:
        rows = [each.row for each in answered_rows if _is_response(each.row)]
        for first, second in self._pair(rows).battles:
            yield from _both_orders(rows[first], rows[second])

    def grade(self, answered_rows: Iterable[AnsweredRow], oracle: Oracle | None) -> Iterator[AnsweredRow]:
        """Recorded battles stream through. From the first response on, rows wait for its opponents."""
        held: list[AnsweredRow] = []
        absent: list[str] = []
        for answered in answered_rows:
            if answered.row.error and (model := self._model_of(answered.row)):
                absent.append(model)
            if not answered.row.error:
                self.observe(answered.row)
                if not _is_response(answered.row):
                    answered.grades[arena_gates.ELO] = [self._record(answered.row)]
            if held or _is_response(answered.row):
                held.append(answered)
            else:
                yield answered
        self._judge([each for each in held if _is_response(each.row)], oracle)
        for model in absent:  # its request failed, so it fought none of that question's battles
            for opponent in self._models - {model}:
                self._log.add_undecided(model, opponent)
        yield from held

    def complete(self, result: EvaluatorResult) -> EvaluatorResult:
        failed, battles = len(self._failures), len(self._failures) + len(self._log)
        if failed == battles or failed / battles > self._max_invalid:
            raise RunFailed(
                f"{failed} of {battles} battles have no verdict (maxInvalid is {self._max_invalid:g}), "
                f"first: {self._failures[0].message}\nAll rows are in {result.samples}.",
                "TooManyInvalidRows",
            )
        ratings, arena = self._log.rate(self._models, self._settings.anchor)
        codes = [failure.code for failure in self._failures]
        counts = {
            "left_out": self._left_out,
            "errors": {code: codes.count(code) for code in sorted(set(codes))},
        }
        effects = self._log.order_effects()
        lacking = [name for name, found in effects.items() if found.low is None]
        warnings = [f"No interval for {listed(lacking)}: it takes at least 2 prompts."] if lacking else []
        figures = {"metrics": effects, "ratings": ratings, "warnings": [*result.warnings, *warnings]}
        return result.model_copy(update=figures | {"arena": arena.model_copy(update=counts)})

    def _model_of(self, row: Row) -> str:
        """Of a row whose response could not be read."""
        with suppress(InvalidRow):
            column = f"{arena.RUN_COLUMN}.model" if self._settings.entrants else self._model_column
            return as_text(lookup(row.columns, column)).strip()
        return ""

    def _pair(self, rows: Sequence[Row]) -> Pairing:
        responses = {position: (row.keys["model"], _question(row)) for position, row in enumerate(rows)}
        return pair(responses, self._settings.max_battles, self._settings.seed)

    def _record(self, row: Row) -> Grade:
        share = self._log.add(row.keys["modelA"], row.keys["modelB"], row.keys["shares"], _prompt(row))
        return Grade(share, arena_winners.name(share), statistics=(share, 1))

    def _judge(self, responses: Sequence[AnsweredRow], oracle: Oracle | None) -> None:
        paired = self._pair([each.row for each in responses])
        self._left_out = paired.possible - len(paired.battles)
        fought: dict[int, list[_Battle]] = defaultdict(list)
        for positions in paired.battles:
            assert oracle
            first, second = (responses[position].row for position in positions)
            for position, seen in zip(positions, self._fight(first, second, oracle), strict=True):
                fought[position].append(seen)
        for position, answered in enumerate(responses):
            _grade_response(answered, fought[position])

    def _fight(self, first: Row, second: Row, oracle: Oracle) -> list[_Battle]:
        sides: list[_Battle] = [{"opponent": row.keys["model"]} for row in (second, first)]
        try:
            given = [oracle(inquiry) for inquiry in _both_orders(first, second)]
        except InvalidRow as cause:
            self._failures.append(failure := verdicts.failure("pairwise_judge", cause))
            self._log.add_undecided(first.keys["model"], second.keys["model"])
            return [side | {"error": failure.code, "message": failure.message} for side in sides]
        shares = [given[0].value, 1 - given[1].value] if given else [_walkover(first, second)]
        share = self._log.add(first.keys["model"], second.keys["model"], shares, _prompt(first))
        for side, verdict in zip(sides, given, strict=False):
            side["shownAsA"] = {"verdict": arena_winners.name(verdict.value), "judge": verdict.reasoning}
        return [sides[0] | {"score": share}, sides[1] | {"score": 1 - share}]


def _is_response(row: Row) -> bool:
    return not row.error and "response" in row.keys


def _question(row: Row) -> str:
    texts = [text.strip() for text in setting(row).values()]
    texts += row.keys.get("images", [])
    return digest(texts) if any(texts) else ""


def _asked(row: Row) -> dict[str, str]:
    return {title: text.strip() for title, text in setting(row).items() if text.strip()}


def _prompt(row: Row) -> str:
    return row.cluster or _question(row)


def _both_orders(first: Row, second: Row) -> list[Inquiry]:
    one, other = first.keys["response"], second.keys["response"]
    if one == other or not (one and other):
        return []
    return [
        arena_winners.inquiry(setting(first), one, other),
        arena_winners.inquiry(setting(first), other, one),
    ]


def _walkover(first: Row, second: Row) -> float:
    if first.keys["response"] == second.keys["response"]:
        return arena_winners.TIE
    return arena_winners.A if first.keys["response"] else arena_winners.B


def _grade_response(answered: AnsweredRow, fought: list[_Battle]) -> None:
    keys, shares = answered.row.keys, [battle["score"] for battle in fought if "score" in battle]
    if fought and not shares:
        answered.row.refuse(InvalidRow(fought[0]["error"], fought[0]["message"]))
        return
    stopped = tuple(outcome for outcome in ("truncated", "filtered") if keys.get(outcome))
    images = {"images": keys["images"]} if "images" in keys else {}
    grade = Grade(
        score=sum(shares) / len(shares) if shares else None,
        pred=keys["response"],
        statistics=(sum(shares), len(shares)),
        unparsed=not (keys["response"] or stopped),
        details={"model": keys["model"], "asked": _asked(answered.row), **images, "battles": fought},
        notes=stopped + ("no_battle",) * (not fought),
    )
    answered.grades[arena_gates.ELO] = [grade]


def _score(answered: AnsweredRow, evaluator: Evaluator) -> Grade:
    return answered.grades[arena_gates.ELO][0]


def _check_row(row: Row, evaluator: Evaluator) -> None:
    if _is_response(row):
        has_question(row, evaluator)


METRICS = (
    Metric(
        arena_gates.ELO,
        ("arena",),
        request_kinds.GENERATE,
        _score,
        WIN_RATE,
        check_row=_check_row,
        joint=Tournament,
    ),
    per_reply(Grader("answered", lambda case: Grade(1.0, case.answer)), ("arena",), check_row=has_question),
)
