"""Rating a million battles among 100 models, and how often the intervals hold the truth."""

import sys
import time

import numpy as np

from benchmarks import whole_run
from evalrun.evaluators.builtin.metrics.arena.ratings import BattleLog
from evalrun.evaluators.builtin.types import arena_winners
from tests.support.battles import coverage, simulate

MODELS, TARGET_SECONDS = 100, 10
WORLDS = {
    "independent battles": {"models": 10, "battles": 2000, "ties": 0.3},
    "few battles": {"models": 4, "battles": 100},
    "13 prompts": {"models": 10, "battles": 3000, "prompts": 13, "prompt_effect": 0.5, "ties": 0.3},
    "80 prompts": {"models": 6, "battles": 1200, "prompts": 80, "prompt_effect": 0.5, "ties": 0.3},
}


def main(quick: bool) -> bool:
    reached = [_speed(1_000_000, prompts) for prompts in (0, 50_000)]
    for name, world in WORLDS.items():
        covered = coverage(100 if quick else 500, **world)
        print(f"{name}: {covered:.1%} of the intervals hold the true rating (target: 93% to 97%)")
        reached.append(0.93 <= covered <= 0.97)
    naive = coverage(20, ignore_prompts=True, **WORLDS["13 prompts"])
    print(f"13 prompts, were battles resampled instead: {naive:.1%}")
    _whole_run(50_000 if quick else 1_000_000)
    return all(reached)


def _rows(count: int, prompts: int) -> tuple[list[tuple[str, str, float, str]], list[float]]:
    battles, truth = simulate(np.random.default_rng(0), MODELS, count, prompts, ties=0.3)
    columns = (each.tolist() for each in (battles.first, battles.second, battles.share, battles.prompt))
    return [
        (f"m{a}", f"m{b}", share, str(p) if prompts else "") for a, b, share, p in zip(*columns, strict=True)
    ], truth


def _speed(count: int, prompts: int) -> bool:
    rows, truth = _rows(count, prompts)
    started, standings = time.perf_counter(), BattleLog()
    for first, second, share, prompt in rows:
        standings.add(first, second, [share], prompt)
    ratings, _ = standings.rate(set(), None)
    seconds = time.perf_counter() - started
    error = max(abs((ratings[f"m{model}"].value or 0) - true) for model, true in enumerate(truth))
    print(
        f"{count:,} battles, {prompts:,} prompts: ratings and intervals in {seconds:.1f} s "
        f"(target: {TARGET_SECONDS} s), at most {error:.1f} Elo from the truth"
    )
    return seconds <= TARGET_SECONDS and error < 15


def _whole_run(count: int) -> None:
    rows = [
        {"modelA": first, "modelB": second, "winner": arena_winners.name(share), "question": prompt}
        for first, second, share, prompt in _rows(count, count // 20)[0]
    ]
    seconds, result = whole_run.timed(rows, {}, {"evalType": "arena"})
    assert result["arena"]["battles"] == count
    print(f"evalrun run on {count:,} battles, from reading the file to writing its samples: {seconds:.1f} s")


if __name__ == "__main__":
    sys.exit(not main("--quick" in sys.argv))
