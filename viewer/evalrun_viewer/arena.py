"""One arena's responses and battles, to draw pairs from and to rate with people's votes."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import comb

from evalrun.core.hashing import digest
from evalrun.evaluators.builtin.metrics.arena.ratings import BattleLog
from evalrun.evaluators.builtin.metrics.judged import setting
from evalrun_api.summary import ArenaResult, Estimate
from evalrun_viewer.plans import StoredPlan
from evalrun_viewer.samples import SampleIndex

Battle = tuple[str, str, float, str]
"""Two models, the first one's share, and the cluster: clusterBy's value, or else the question."""


@dataclass(frozen=True)
class Response:
    line: int
    id: str
    model: str
    question: str
    cluster: str
    battles: list[Battle]


class Arena:
    def __init__(self, index: SampleIndex, plan: StoredPlan) -> None:
        self.index, self._plan = index, plan
        self.responses = {each.line: each for each in _responses(index)}
        by_question: dict[str, dict[str, Response]] = defaultdict(dict)
        for each in self.responses.values():
            by_question[each.question].setdefault(each.model, each)
        self.contests = [list(entered.values()) for entered in by_question.values() if len(entered) > 1]

    def draw(self) -> list[Response]:
        """Every pair is equally likely, in either order."""
        [contest] = random.choices(self.contests, [comb(len(each), 2) for each in self.contests])
        return random.sample(contest, 2)

    @cached_property
    def battles(self) -> list[Battle]:
        """All that the run rated. Raises PlanMissing if it has recorded ones, and the plan is gone."""
        told_twice = (battle for each in self.responses.values() for battle in each.battles)
        judged = [battle for battle in told_twice if battle[0] < battle[1]]
        has_recorded = len(self.index.rows) - self.index.counts["invalid"] > len(self.responses)
        return [*judged, *self._recorded()] if has_recorded else judged

    def rate(self, battles: Iterable[Battle], anchor: str | None) -> tuple[dict[str, Estimate], ArenaResult]:
        standings = BattleLog()
        for first, second, share, cluster in battles:
            standings.add(first, second, [share], cluster)
        return standings.rate({each.model for each in self.responses.values()}, anchor)

    def _recorded(self) -> Iterator[Battle]:
        for row in self._plan.rows():
            if not row.error and (shares := row.keys.get("shares")):
                asked = {title: text.strip() for title, text in setting(row).items() if text.strip()}
                cluster = row.cluster or _question(asked, row.keys.get("images"))
                yield row.keys["modelA"], row.keys["modelB"], sum(shares) / len(shares), cluster


def _question(asked: dict[str, str], images: list[str] | None) -> str:
    return digest([asked, images]) if images else digest(asked) if asked else ""


def _responses(index: SampleIndex) -> Iterator[Response]:
    for row in index.rows:
        added = index.card(row.line).added
        if found := added["details"].get("elo"):
            model, question = found["model"], _question(found["asked"], found.get("images"))
            cluster = added["cluster"] or question
            decided = (each for each in found["battles"] if "score" in each)
            battles = [(model, each["opponent"], each["score"], cluster) for each in decided]
            yield Response(row.line, added["id"], model, question, cluster, battles)
