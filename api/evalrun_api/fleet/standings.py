"""How a fleet's runs have ended, and which of them is the baseline of a later checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evalrun_api.gate import Gate
from evalrun_api.reports import Score


@dataclass(frozen=True)
class Standing:
    """Of a run that has ended."""

    has_result: bool
    is_blocked: bool = False
    scores: Sequence[Score] = ()

    @property
    def is_fit(self) -> bool:
        return self.has_result and not self.is_blocked


def baseline_step(gate: Gate, steps: Mapping[int, Standing | None]) -> int | None:
    """A step that has not ended stands in until it has, so that the later run waits for it."""
    fit = [step for step, each in steps.items() if each is None or each.is_fit]
    if not (gate.baseline and gate.baseline.best_checkpoint):
        return max(fit, default=None)
    if awaited := [step for step in fit if steps[step] is None]:
        return max(awaited)
    merits = [
        (-score.value if score.lower_is_better else score.value, step)
        for step, each in steps.items()
        if each and each.is_fit
        for score in each.scores
        if (score.evaluator, score.metric) == (gate.evaluator, gate.metric) and score.value is not None
    ]
    return max(merits)[1] if merits else max(fit, default=None)
