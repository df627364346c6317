"""How a metric's value follows from its row statistics.

Every value is a function of the statistics' means. That makes one bootstrap and one paired test
serve all metrics, and lets a stored sample be compared without its responses.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Aggregate:
    name: str
    fields: tuple[str, ...]
    formula: Callable[..., Array]

    def of(self, means: Array) -> Array:
        """`means` has one entry for each field along its last axis."""
        with np.errstate(all="ignore"):
            return np.asarray(self.formula(*np.moveaxis(means, -1, 0)))


def _f1(tp: Array, fp: Array, fn: Array) -> Array:
    return np.where(tp > 0, 2 * tp / (2 * tp + fp + fn), 0.0)


MEAN = Aggregate("mean", ("score",), lambda score: score)
RATIO = Aggregate("ratio", ("right", "asked"), lambda right, asked: right / asked)
F1 = Aggregate("f1", ("tp", "fp", "fn"), _f1)
PERPLEXITY = Aggregate("perplexity", ("nll", "units"), lambda nll, units: np.exp(nll / units))
BITS = Aggregate("bits", ("nll", "units"), lambda nll, units: nll / units / np.log(2))

BY_NAME = {aggregate.name: aggregate for aggregate in (MEAN, RATIO, F1, PERPLEXITY, BITS)}
