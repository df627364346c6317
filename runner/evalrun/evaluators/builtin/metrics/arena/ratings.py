"""Gathering battles, whoever decided them, and summing them up as ratings."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from evalrun.core import cpus
from evalrun.evaluators.builtin.types.arena_winners import TIE
from evalrun.results.arena_gates import FLIP_RATE, POSITION_BIAS
from evalrun.results.formatting import listed
from evalrun.statistics import elo, intervals
from evalrun.statistics.aggregates import MEAN
from evalrun.statistics.bradley_terry import Labels
from evalrun_api.summary import ArenaResult, Estimate, Standing


class BattleLog:
    def __init__(self) -> None:
        self._models: dict[str, int] = {}
        self._prompts: dict[str, int] = {}
        self._numbers, self._shares = array("q"), array("d")
        self._leanings: list[tuple[float, str]] = []
        self._undecided: dict[str, Counter[str]] = defaultdict(Counter)

    def add_undecided(self, first: str, second: str) -> None:
        self._undecided[first][second] += 1
        self._undecided[second][first] += 1

    def __len__(self) -> int:
        return len(self._shares)

    def add(self, first: str, second: str, shares: Sequence[float], prompt: str) -> float:
        """`shares` are the first model's: when it was shown first and, if that was tried, second.

        Gives their mean, which is what counts. `prompt` may be empty.
        """
        self._numbers.extend(self._models.setdefault(name, len(self._models)) for name in (first, second))
        self._numbers.append(self._prompts.setdefault(prompt, len(self._prompts)) if prompt else -1)
        self._shares.append(sum(shares) / len(shares))
        if len(shares) == 2:
            self._leanings.append((shares[0] - shares[1], prompt or f"battle {len(self)}"))
        return self._shares[-1]

    def order_effects(self) -> dict[str, Estimate]:
        """The share of battles whose verdict changed with the order; and how much more often the
        reply shown first won than the one shown second, from -1 to 1."""
        if not self._leanings:
            return {}
        leaning = np.array([[each] for each, _ in self._leanings])
        prompts = [prompt for _, prompt in self._leanings]
        clusters = prompts if len(set(prompts)) < len(prompts) else []
        flips, bias = (
            intervals.estimate(MEAN, intervals.Observations(rows.astype(float), clusters))
            for rows in (leaning != 0, (leaning + 1) / 2)
        )
        return {FLIP_RATE: flips, POSITION_BIAS: _stretched(bias, float(intervals.means(leaning)[0]))}

    def rate(self, entered: set[str], anchor: str | None) -> tuple[dict[str, Estimate], ArenaResult]:
        """Best first. A model that entered and has no battle comes last, with a null rating."""
        names, battles = sorted(self._models), self._battles()
        # BLAS starts a thread for each core of the node, whatever the pod's quota.
        with threadpool_limits(min([cpus.available(), *(pool["num_threads"] for pool in threadpool_info())])):
            rated = elo.rate(battles, len(names), names.index(anchor) if anchor in names else None)
        ranked = sorted(
            rated.estimates, key=lambda index: (-round(rated.estimates[index].value or 0, 6), index)
        )
        idle = sorted(entered.difference(names))
        groups = [[names[index] for index in ranked if index in group] for group in map(set, rated.groups)]
        wins, games = rated.wins, rated.wins + rated.wins.T
        ratings = {names[index]: rated.estimates[index] for index in ranked}
        return ratings | dict.fromkeys(idle, intervals.NO_ESTIMATE), ArenaResult(
            battles=len(self),
            ties=int((battles.share == TIE).sum()),
            prompts=len(self._prompts),
            anchor=anchor if anchor in names else None,
            models={
                names[i]: Standing(battles=int(games[i].sum()), win_rate=wins[i].sum() / games[i].sum())
                for i in ranked
            },
            win_rates={
                names[i]: {names[j]: wins[i, j] / games[i, j] for j in ranked if games[i, j]} for i in ranked
            },
            undecided={name: dict(sorted(each.items())) for name, each in sorted(self._undecided.items())},
            games={
                names[i]: {names[j]: round(games[i, j]) for j in ranked if games[i, j]}
                for i in (ranked if self._undecided else ())
            },
            groups=groups,
            warnings=_warnings(ratings, groups, [names[index] for index in rated.one_sided], idle),
        )

    def _battles(self) -> elo.Battles:
        first, second, prompt = np.array(self._numbers).reshape(-1, 3).T
        models, prompts = _alphabetical(self._models), np.append(_alphabetical(self._prompts), -1)
        return elo.Battles(models[first], models[second], np.array(self._shares), prompts[prompt])


def _stretched(found: Estimate, value: float) -> Estimate:
    """From a scale of 0 to 1, to one of -1 to 1."""
    if found.stderr is None or found.low is None or found.high is None:
        return Estimate(value=value, stderr=None, low=None, high=None)
    return Estimate(value=value, stderr=2 * found.stderr, low=2 * found.low - 1, high=2 * found.high - 1)


def _alphabetical(numbers: dict[str, int]) -> Labels:
    """New numbers, so that the order of the rows cannot show in a result."""
    return np.argsort([numbers[name] for name in sorted(numbers)])


def _warnings(
    ratings: dict[str, Estimate], groups: list[list[str]], one_sided: list[str], idle: list[str]
) -> list[str]:
    apart = [f"({listed(group)})" for group in groups] if len(groups) > 1 else []
    narrow = [name for name, rating in ratings.items() if rating.low is None]
    findings = {
        "these groups never met, so ratings are not comparable between them; add battles across them": apart,
        "these only won or only lost against the rest, so a virtual tie bounds their ratings": one_sided,
        "these were compared on a single prompt, so they have no interval": narrow,
        "these fought no battle, so they have no rating": idle,
    }
    return [f"{text}: {listed(names)}" for text, names in findings.items() if names]
