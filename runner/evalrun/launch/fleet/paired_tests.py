"""Testing each of a fleet's variants against the best, row by row."""

import logging
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from evalrun.core.hashing import digest
from evalrun.results import overall, reader
from evalrun.results.comparison import Comparison
from evalrun.results.reader import Result
from evalrun.statistics.paired import Difference
from evalrun.storage import Storage
from evalrun_api.fleet.leaderboard import CompareOrder
from evalrun_api.reports import Compared, PairedTest

log = logging.getLogger(__name__)


def run(order: CompareOrder) -> Compared:
    storage, tests = Storage(order.storage), dict[str, PairedTest]()
    (_, best_uri), *others = order.results
    best = reader.load(storage, best_uri)
    terms = overall.leaderboard_terms(best.summary, order.weights)
    for name, uri in others:
        other = reader.load(storage, uri)
        if overall.lacking(other.summary, terms):  # a suite's file was edited between the runs
            found = Difference(pairs=0)
        else:
            found = overall.difference(terms, cache(partial(_comparison, storage, best, other)))
        if found.obstacle:
            log.warning("%s has no test against the best: %s.", name, found.obstacle)
        p_value = None if found.p_value is None else corrected(found.p_value, len(order.results))
        tests[name] = PairedTest(
            pairs=found.pairs, difference=found.value, low=found.low, high=found.high, p_value=p_value
        )
    return Compared(tests=tests)


def corrected(p_value: float, runs: int) -> float:
    """Bonferroni over all pairs: the best run was chosen by the very rows that test it."""
    return min(1.0, p_value * runs * (runs - 1) / 2)


def _comparison(storage: Storage, best: Result, other: Result, label: str) -> Comparison:
    """A row's id covers the columns that its prompt shows, which differ where a variant shows another."""
    by_id = Comparison.read(storage, best, other, label)
    if by_id.pairs():
        return by_id
    return Comparison(best, other, label, *(_by_columns(storage, each, label) for each in (best, other)))


def _by_columns(storage: Storage, result: Result, label: str) -> Iterator[dict[str, Any]]:
    added = result.summary.provenance.evaluators[label].columns
    for sample in reader.samples(storage, result, label):
        own = {name: value for name, value in sample.items() if name not in added.values()}
        yield sample | {added["id"]: digest(own)}
