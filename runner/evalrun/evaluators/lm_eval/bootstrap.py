"""Intervals for a figure that is no sum over rows, such as BLEU, by drawing its rows again."""

import math
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import sacrebleu
from lm_eval.api import metrics

from evalrun.statistics import intervals
from evalrun.statistics.aggregates import Array
from evalrun.statistics.paired import Difference
from evalrun_api.summary import Estimate

DRAWS, LEAST_ROWS, LEAST_CHANGED = 500, 30, 10
_MOST_SECONDS_A_DRAW = 0.1
NEEDS = f"it takes at least {LEAST_ROWS} rows that do not all score alike, and a quick aggregation"
_SACREBLEU: dict[Any, Callable[[], Any]] = {
    metrics.bleu: sacrebleu.BLEU,
    metrics.chrf: sacrebleu.CHRF,
    metrics.chrfpp: lambda: sacrebleu.CHRF(word_order=2),
    metrics.ter: sacrebleu.TER,
}


def resampled(
    aggregation: Callable[[list[Any]], Any], items: list[Any], units: list[int], count: int
) -> Array | None:
    """`units` numbers each item's question, of `count`. Figures with one count get the same draws."""
    figure_of, random, values = _of_positions(aggregation, items), np.random.default_rng(0), []
    positions, numbers = np.arange(len(items)), np.array(units)
    started = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        for done in range(1, DRAWS + 1):
            try:
                times = np.bincount(random.integers(count, size=count), minlength=count)
                values.append(float(figure_of(positions.repeat(times[numbers]))))
            except Exception:  # it may need each row once, or every class
                return None
            if time.process_time() - started > 1 + done * _MOST_SECONDS_A_DRAW:
                return None
    return np.array(values) if all(map(math.isfinite, values)) else None


def _of_positions(aggregation: Callable[[list[Any]], Any], items: list[Any]) -> Callable[[Any], Any]:
    if aggregation not in _SACREBLEU:
        return lambda positions: aggregation([items[at] for at in positions.tolist()])
    # As in sacrebleu's own bootstrap, each sentence is counted once.
    metric = _SACREBLEU[aggregation]()
    references, replies = metrics._sacreformat(*list(zip(*items, strict=True))[:2])
    counts = np.array(metric._extract_corpus_statistics(replies, references))
    return lambda positions: metric._compute_score_from_stats(counts[positions].sum(0).tolist()).score


def estimate(value: float, draws: Array | None, rows: int) -> Estimate:
    """The percentile interval."""
    if draws is None or rows < LEAST_ROWS or not np.ptp(draws):
        return Estimate(value=value, stderr=None, low=None, high=None)
    from scipy.special import ndtr, stdtrit

    # Hesterberg's correction: the bootstrap is too narrow on few rows, as the normal curve is.
    tail = float(ndtr(stdtrit(rows - 1, 0.025) * math.sqrt(rows / (rows - 1))))
    low, high = np.quantile(draws, [tail, 1 - tail], method="weibull").tolist()
    return Estimate(value=value, stderr=float(draws.std(ddof=1)), low=min(low, value), high=max(high, value))


def difference(value: float, draws: Array | None, rows: int, changed: int) -> Difference:
    found = estimate(value, draws, rows) if math.isfinite(value) and changed >= LEAST_CHANGED else None
    if not found or not found.stderr:
        obstacle = f"{NEEDS}, and at least {LEAST_CHANGED} rows that changed"
        return Difference(rows, intervals.finite(value), obstacle=obstacle)
    from scipy.special import stdtr

    p_value = 2 * float(stdtr(changed - 1, -abs(value) / found.stderr))
    return Difference(rows, value, found.stderr, found.low, found.high, p_value)
