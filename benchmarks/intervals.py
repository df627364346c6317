"""How often 95% intervals hold the truth, and how often gates decide wrongly, in seeded simulations.

It prints the tables of docs/evidence/statistics.md.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

from evalrun.core import cpus
from evalrun.results import gates
from tests.support import battles, populations, trials
from tests.support.trials import Errors

Case = Callable[..., Errors]
LEAST_COVERAGE, MOST_WRONG_PASSES = 0.93, 0.05
# The test's level is 5%. The rest is three standard errors of the simulation.
MOST_FALSE_ALARMS = 0.07
FIRST_TRIALS, CLOSER_TRIALS = 200, 1000
ROWS, CLUSTERS = (5, 10, 30, 300), (2, 5, 10, 50)
GROUPS = ((10,) * 5, (10,) * 30, (3, 100, 100, 100), (2,) * 20)
KINDS = {
    "Right or wrong": [populations.right_or_wrong],
    "16 samples a row": [partial(populations.sampled, alike=alike) for alike in (0.1, 0.7)],
    "Graded, as `token_f1`": [partial(populations.graded, steady=steady) for steady in (False, True)],
    "Clusters": [
        partial(populations.clustered, alike=alike, uneven=uneven)
        for alike, uneven in ((0.1, False), (0.9, False), (0.9, True))
    ],
    "F1": [partial(populations.classified, positives=p, labels=k) for p, k in ((0.1, 1), (0.4, 4))],
    "`uasq`": [populations.subquestions],
    "Perplexity, bits": [
        partial(populations.texts, lengths=1),
        partial(populations.texts, lengths=0.5, in_bits=True),
    ],
    "Own metrics without `bounds`": [partial(populations.own_metric, skewed=each) for each in (False, True)],
}
ARENAS = (
    {"models": 2, "battles": 10},
    {"models": 4, "battles": 30, "ties": 0.3},
    {"models": 4, "battles": 120, "prompts": 5, "prompt_effect": 0.5, "ties": 0.3},
)


def main(quick: bool) -> bool:
    print("| Scores | Score | Macro average | Difference | Strict gate passes a drop | Equal models fail |")
    with ProcessPoolExecutor(cpus.available()) as pool:
        reached = [_kind(name, pool, quick) for name in KINDS]
    for world in ARENAS:
        covered = battles.coverage(100 if quick else 500, **world)
        print(f"Ratings, {world}: {covered:.1%} covered", flush=True)
        reached.append(covered >= LEAST_COVERAGE)
    _gate_table(200 if quick else 1000)
    return all(reached)


def _cases(name: str) -> list[list[Case]]:
    """Scores, macro averages, drops and equal models."""
    makers, is_clustered = KINDS[name], name == "Clusters"
    sizes = CLUSTERS if is_clustered else ROWS
    # Trials name their clusters alike in every group, so these macro averages have shared clusters.
    groups = [(5,) * 3] if is_clustered else GROUPS
    grids = (
        (trials.of_score, product(makers, (0.02, 0.5, 0.9, 0.98), [(size,) for size in sizes])),
        (trials.of_score, product(makers, (0.3, 0.9), groups)),
        (trials.of_drop, product(makers, (0.2, 0.9), (0.03, 0.2), sizes)),
        (trials.of_equals, product(makers, [0.5], sizes)),
    )
    return [[partial(simulate, *point) for point in grid] for simulate, grid in grids]


def _measured(case: Case) -> Errors:
    """A case that comes near a target is run again, five times as long and on other draws."""
    first = case(FIRST_TRIALS)
    return case(CLOSER_TRIALS, seed=1) if first.missed > 0.04 or first.wrong_verdicts > 0.03 else first


def _kind(name: str, pool: ProcessPoolExecutor, quick: bool) -> bool:
    """The worst case of each part."""
    parts = [pool.map(_measured, cases[:: 7 if quick else 1]) for cases in _cases(name)]
    scores, macros, drops, equals = map(list, parts)
    coverages = [1 - max(each.missed for each in part) for part in (scores, macros, drops + equals)]
    passes, alarms = (max(each.wrong_verdicts for each in part) for part in (drops, equals))
    cases = scores + macros + drops + equals
    figures = " | ".join(f"{each:.1%}" for each in (*coverages, passes, alarms))
    withheld = sum(each.withheld > 0 for each in cases)
    print(f"| {name} | {figures} |  ({len(cases)} cases, {withheld} with intervals withheld)", flush=True)
    return min(coverages) >= LEAST_COVERAGE and passes <= MOST_WRONG_PASSES and alarms <= MOST_FALSE_ALARMS


def _gate_table(count: int) -> None:
    print("| Rows | Flips | Equal: blocked | sample | strict | failed | 6 points: passed | sample | failed |")
    plain, strict = trials.gate(0.01), trials.gate(0.01, strict=True)
    rules = (plain, None), (plain, gates.SLACK), (strict, None)
    for rows, disagreement in product((30, 100, 500, 2000), (0.02, 0.1, 0.3)):
        equal, worse = (trials.flipping(rows, drop, disagreement, count) for drop in (0, 0.06))
        same, less = (
            [trials.verdicts(gate, each, slack=slack) for gate, slack in rules] for each in (equal, worse)
        )
        shares = [*(count - each["passed"] for each in same), same[0]["failed"]]
        shares += [less[0]["passed"], less[1]["passed"], less[0]["failed"]]
        figures = " | ".join(f"{each / count:.0%}" for each in shares)
        print(f"| {rows:,} | {disagreement:.0%} | {figures} |", flush=True)


if __name__ == "__main__":
    sys.exit(not main("--quick" in sys.argv))
