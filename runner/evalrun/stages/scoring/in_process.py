"""Scoring beside a model in memory. Forking its process takes longer than grading a few rows does."""

from collections.abc import Iterable, Iterator
from typing import IO

from pebble import ProcessPool

from evalrun.stages.scoring.pool import ScoringPool
from evalrun.stages.scoring.samples import RowScorer, Scored
from evalrun.tasks.protocol import AnsweredRow, Scorer
from evalrun.tasks.rows.row import Row

_MOST_ROWS = 5000


def score(
    pool: ProcessPool, scorer: Scorer, count: int, rows: Iterable[AnsweredRow], samples: IO[bytes]
) -> Iterator[tuple[Row, Scored]]:
    """`pool` starts on first use."""
    if scorer.needs_time_limit() or count > _MOST_ROWS:
        scorer.warm_up()  # once here, and not in each call's new workers
        return ScoringPool(pool, scorer, count).score(rows, samples)
    row_scorer = RowScorer(scorer)
    return ((answered.row, row_scorer.score(answered, samples)) for answered in rows)
