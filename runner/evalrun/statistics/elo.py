"""Bradley-Terry strengths as Elo ratings, with intervals that resample prompts.

The intervals come from the jackknife: the ratings are fitted again without each prompt in turn. With
Student's t it keeps its coverage on a dozen prompts, where a bootstrap's intervals are too narrow.
"""

import math
from dataclasses import dataclass

import numpy as np

from evalrun.statistics import bradley_terry
from evalrun.statistics.aggregates import Array
from evalrun.statistics.bradley_terry import Labels
from evalrun_api.summary import Estimate

CENTRE = 1000
_POINTS = 400 / math.log(10)
_MOST_FOLDS = 400


@dataclass(frozen=True)
class Battles:
    """One entry for each battle. Models and prompts are numbers from 0."""

    first: Labels
    second: Labels
    share: Array
    """The first model's: 1 for a win, 0.5 for a tie."""
    prompt: Labels
    """Negative for a battle without one, which is resampled alone."""

    def take(self, which: Labels) -> "Battles":
        return Battles(self.first[which], self.second[which], self.share[which], self.prompt[which])

    def wins(self, models: int) -> Array:
        won = np.bincount(self.first * models + self.second, self.share, models**2)
        lost = np.bincount(self.second * models + self.first, 1 - self.share, models**2)
        return np.asarray(won + lost, float).reshape(models, models)


@dataclass(frozen=True)
class Ratings:
    estimates: dict[int, Estimate]
    groups: list[list[int]]
    """Models that are linked by battles. Each group has a scale of its own."""
    one_sided: list[int]
    """Models whose rating is finite only through a virtual tie."""
    wins: Array


def rate(battles: Battles, models: int, anchor: int | None = None) -> Ratings:
    """Each of the models must have a battle."""
    wins = battles.wins(models)
    label = bradley_terry.classes(wins + wins.T > 0)
    groups = [np.flatnonzero(label == each) for each in np.unique(label)]
    estimates: dict[int, Estimate] = {}
    for members in groups:
        own = battles.take(np.flatnonzero(label[battles.first] == members[0]))
        first, second = np.searchsorted(members, own.first), np.searchsorted(members, own.second)
        rated = _rate_group(Battles(first, second, own.share, own.prompt), members == anchor)
        estimates |= zip(members.tolist(), rated, strict=True)
    return Ratings(estimates, [members.tolist() for members in groups], _one_sided(wins, label), wins)


def at_worst(wins: Array, undecided: Array, model: int, anchor: int | None, upward: bool) -> float:
    """The model's rating had it lost its undecided battles, and the anchor won its own; or the reverse."""
    added = np.zeros_like(wins)
    if anchor is not None:
        added[anchor] = undecided[anchor]
    added[:, model] = undecided[model]
    wins = wins + (added.T if upward else added)
    label = bradley_terry.classes(wins + wins.T > 0)
    members = np.flatnonzero(label == label[model])
    wins = wins[np.ix_(members, members)]
    strengths = bradley_terry.fit(wins + bradley_terry.virtual_ties(wins, wins + wins.T))
    origin = strengths[members == anchor] if anchor in members else strengths
    return float(CENTRE + _POINTS * (strengths[members == model][0] - origin.mean()))


def _one_sided(wins: Array, group: Labels) -> list[int]:
    """Those outside a set of models that trade wins and make up most of their group."""
    label = bradley_terry.classes(wins > 0)
    return list(map(int, np.flatnonzero(2 * np.bincount(label)[label] <= np.bincount(group)[group])))


def _rate_group(battles: Battles, is_anchor: Array) -> list[Estimate]:
    models = len(is_anchor)
    wins = battles.wins(models)
    games = wins + wins.T
    steadied = wins + bradley_terry.virtual_ties(wins, games)
    strengths = bradley_terry.fit(steadied)
    to_scale = _POINTS * (np.eye(models) - (is_anchor if is_anchor.any() else 1 / models))
    refits, folds_played = [], np.zeros(models, int)
    for fold in _folds(battles):
        removed = fold.wins(models)
        rest = wins - removed
        refits.append(bradley_terry.fit(rest + bradley_terry.virtual_ties(rest, games), strengths))
        folds_played += (removed + removed.T).any(axis=1)
    variances = (len(refits) - 1) * np.var(refits @ to_scale.T, axis=0)
    variances += np.diag(to_scale @ bradley_terry.doubt(steadied, strengths) @ to_scale.T)
    # Many battles on a single prompt tell nothing of how another prompt would go.
    freedom = np.where(games.sum(axis=1) > 1, folds_played - 1, 1)
    if is_anchor.any():
        freedom = np.minimum(freedom, freedom[is_anchor.argmax()])
    return list(map(_estimate, CENTRE + to_scale @ strengths, variances, freedom.tolist()))


def _estimate(value: float, variance: float, freedom: int) -> Estimate:
    from scipy.special import stdtrit

    if not freedom:
        return Estimate(value=value, stderr=None, low=None, high=None)
    stderr = math.sqrt(variance)
    reach = float(stdtrit(freedom, 0.975)) * stderr
    return Estimate(value=value, stderr=stderr, low=value - reach, high=value + reach)


def _folds(battles: Battles) -> list[Battles]:
    """A prompt each, or several at random where there are many. The battles' order does not matter."""
    battles = battles.take(np.lexsort((battles.share, battles.second, battles.first, battles.prompt)))
    starts = (np.diff(battles.prompt, prepend=-1) != 0) | (battles.prompt < 0)
    prompts = int(starts.sum())
    fold_of_prompt = np.random.default_rng(0).permutation(prompts) // math.ceil(prompts / _MOST_FOLDS)
    fold = fold_of_prompt[np.cumsum(starts) - 1]
    ends = np.cumsum(np.bincount(fold))[:-1]
    return [battles.take(which) for which in np.split(np.argsort(fold, kind="stable"), ends)]
