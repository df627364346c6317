"""One evaluator's rows, graded round by round and put to its gates."""

import os
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from pebble import ProcessPool

from evalrun.core.errors import RunFailed
from evalrun.core.requests import Response
from evalrun.core.warnings import warn
from evalrun.plan import early_stop
from evalrun.plan import format as plans
from evalrun.plan.execution import Execution
from evalrun.plan.format import Plan
from evalrun.plan.invalid_rows import InvalidRows
from evalrun.results import early_gates, reader
from evalrun.results.comparison import pair_rows
from evalrun.results.overall.weighted_mean import Term
from evalrun.stages.scoring import provenance
from evalrun.stages.scoring.answered_rows import answered_row
from evalrun.stages.scoring.gate_checks import Baselines
from evalrun.stages.scoring.pool import ScoringPool
from evalrun.statistics.aggregates import Array
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Evaluator
from evalrun_api.gate import Gate
from evalrun_api.provenance import InferenceProvenance


class GradedRounds:
    def __init__(self, execution: Execution, plan: Plan, evaluator: Evaluator, folder: Path) -> None:
        """Sorts the rows into `folder`, a file for each round."""
        self._execution, self._plan, self._folder = execution, plan, folder
        self._scorer = plans.scorer_of(execution, plan, evaluator)
        self._scorer.check_setup()
        self._invalid, self._level = InvalidRows(), early_gates.level(execution.spec.gates)
        gates = enumerate(execution.spec.gates)
        self._gates = {n: gate for n, gate in gates if gate.stop_early and gate.evaluator == evaluator.label}
        self.keys: dict[int, set[str]] = defaultdict(set)
        """Of the requests that each round needs."""
        order = early_stop.read_order(execution, plan, evaluator.label)
        self._rounds, units = np.array(order.rounds), np.array(order.units)
        ids, counted = self._sort(order.rounds)
        self._limits = {
            number: early_gates.limits(
                gate,
                units,
                np.array(counted[gate.group]),
                self._baseline_scores(gate, ids),
                self._scorer.metrics[self._column(gate)].lower_is_better,
            )
            for number, gate in self._gates.items()
        }

    def grade(self, round_: int, response: Callable[[str], Response], pool: ProcessPool) -> None:
        if not len(numbers := np.flatnonzero(self._rounds == round_)):
            return
        scorer, scores = self._scorer, np.full((len(numbers), len(self._scorer.metrics)), np.nan)
        answered = (answered_row(row, scorer.evaluator, response) for row in self._rows(round_, len(numbers)))
        with open(os.devnull, "wb") as samples:
            scorer, reviewed = scorer.review(answered, None)
            graded = ScoringPool(pool, scorer, len(numbers)).score(reviewed, samples)
            for at, (row, scored) in enumerate(graded):
                self._invalid.add(row.place, scored.error, scored.error_message)
                if not scored.error:
                    scores[at] = [each[0] for each in scored.statistics]
        for number, gate in self._gates.items():
            for limit in self._limits[number]:
                limit.add(numbers, _bounded(scores[:, self._column(gate)], gate))

    @property
    def can_be_scored(self) -> bool:
        """By chance, the first rows may hold more invalid ones than maxInvalid allows the whole."""
        return not self._invalid.are_too_many(self._scorer.evaluator.max_invalid)

    def failures(self) -> dict[int, str]:
        """By the gate's number."""
        found = ((n, limit.failure(self._level)) for n, limits in self._limits.items() for limit in limits)
        return {number: why for number, why in found if why}

    def _column(self, gate: Gate) -> int:
        return [metric.name for metric in self._scorer.metrics].index(gate.metric)

    def _sort(self, rounds: list[int]) -> tuple[list[str], dict[str | None, list[bool]]]:
        """Returns the rows' ids and, for each group that a gate names, which rows count."""
        ids: list[str] = []
        counted: dict[str | None, list[bool]] = {gate.group: [] for gate in self._gates.values()}
        rows = plans.read_rows(self._execution, self._plan, self._scorer.evaluator.label)
        with ExitStack() as stack:
            files = {n: stack.enter_context((self._folder / str(n)).open("wb")) for n in set(rounds)}
            for row, round_ in zip(rows, rounds, strict=True):
                pickle.dump(row, files[round_])
                self.keys[round_].update(early_stop.keys_of(row))
                ids.append(row.id)
                for group, flags in counted.items():
                    flags.append(not row.error and group in (None, row.group, *row.breakdowns))
        return ids, counted

    def _rows(self, round_: int, count: int) -> Iterator[Row]:
        with (self._folder / str(round_)).open("rb") as file:
            yield from (pickle.load(file) for _ in range(count))

    def _baseline_scores(self, gate: Gate, ids: list[str]) -> Array | None:
        """By row. NaN where the baseline lacks the row, or has no score for it."""
        if gate.baseline is None:
            return None
        execution, term = self._execution, Term(gate.evaluator, gate.metric, gate.group)
        own = provenance.of(execution, self._plan, [self._scorer], InferenceProvenance())
        baseline = Baselines(execution, self._plan).vetted(gate.baseline, [term], own)
        if not isinstance(baseline, reader.Result):
            warn(f"The maxDrop of {gate.evaluator} cannot stop the run: {baseline[1]}.")
            return None
        names = baseline.summary.provenance.evaluators[gate.evaluator].columns
        their_ids, theirs = [], []
        for sample in reader.samples(execution.storage, baseline, gate.evaluator):
            score = sample[names["metrics"]][gate.metric]["score"] if sample[names["valid"]] else np.nan
            their_ids.append(sample[names["id"]])
            theirs.append(score)
        scores, (there, here) = np.full(len(ids), np.nan), pair_rows(their_ids, ids).T
        scores[here] = np.array(theirs, float)[there]
        return _bounded(scores, gate)


def _bounded(scores: Array, gate: Gate) -> Array:
    if len(outside := scores[(scores < 0) | (scores > 1)]):
        raise RunFailed(f"{gate.metric} gave a row {outside[0]:g}, and the test needs scores from 0 to 1.")
    return scores
