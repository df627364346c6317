"""Which evaluators are due at a step of a training, and the run that scores them."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from evalrun.core.errors import InvalidInput
from evalrun.integrations.training.standing import Standing
from evalrun.launch.in_memory import arguments
from evalrun.launch.in_memory.arguments import Evaluators, Output
from evalrun_api.evaluator import Evaluator
from evalrun_api.fleet.intervals import Counts, Time
from evalrun_api.gate import Baseline, Gate
from evalrun_api.spec import EvalRun

Interval = int | str | None
_PREVIOUS, _BEST = "the-previous-evaluation", "the-best-evaluation"
_STAND_INS = {"previousCheckpoint": _PREVIOUS, "bestCheckpoint": _BEST}
"""For the manifest, which knows these baselines only in a fleet."""
_LONGEST_NAME = 45


class Schedule:
    """The intervals are a fleet's: an evaluator is due when a multiple has passed since it last was."""

    def __init__(
        self,
        name: str,
        evaluators: Evaluators,
        output: Output,
        spec: Mapping[str, Any],
        interval: Interval,
        counts: Counts,
        max_steps: int,
    ) -> None:
        entries = arguments.listed(evaluators)
        times = [_time(entry.pop("evalInterval", interval), counts, max_steps) for entry in entries]
        gates = list(map(_with_stand_in, spec.get("gates") or []))
        name = arguments.run_name(name, _LONGEST_NAME)
        self._whole, labels = arguments.manifest(name, entries, output, {**spec, "gates": gates})
        self._times = dict(zip(labels, times, strict=True))
        self._last = dict.fromkeys(labels, counts)
        self._steps: dict[str, set[int]] = {label: set() for label in labels}
        self._standings: dict[int, Standing] = {}

    @property
    def whole(self) -> EvalRun:
        """With every evaluator."""
        return self._run(list(self._times), 0)

    def note_earlier(self, label: str, step: int) -> None:
        """An evaluation from before the training was resumed."""
        self._steps.get(label, set()).add(step)

    @property
    def gates_on_the_best(self) -> list[Gate]:
        return [gate for gate in self._whole.spec.gates if gate.baseline and gate.baseline.run == _BEST]

    def note_standing(self, step: int, standing: Standing) -> None:
        self._standings[step] = standing

    def forget(self, step: int) -> None:
        """Its run failed, so it is no baseline."""
        for steps in self._steps.values():
            steps.discard(step)

    def take(self, counts: Counts, is_checkpoint: bool, is_final: bool) -> EvalRun | None:
        """The run of all that is due, which then no longer is."""
        due = [label for label in self._times if self._is_due(label, counts, is_checkpoint, is_final)]
        if not due:
            return None
        for label in due:
            self._last[label] = counts
            self._steps[label].add(counts["ba"])
        # A step has one run. If more turn out to be due at an epoch's end, it replaces the first.
        return self._run(
            [label for label, steps in self._steps.items() if counts["ba"] in steps], counts["ba"]
        )

    def _is_due(self, label: str, counts: Counts, is_checkpoint: bool, is_final: bool) -> bool:
        time, last = self._times[label], self._last[label]
        if counts["ba"] == last["ba"] or (time and not time.amount):
            return False
        return is_final or (time.fires([last, counts])[1] if time else is_checkpoint)

    def _run(self, due: list[str], step: int) -> EvalRun:
        spec, metadata = self._whole.spec, self._whole.metadata
        entries = {each.label: self._entry(each) for each in spec.evaluators}
        gates = [
            self._resolved(gate, [each for each in self._steps[entry] if each < step])
            for gate in spec.gates
            if (entry := entries.get(gate.evaluator, gate.evaluator)) in due
        ]
        evaluators = [each for each in spec.evaluators if entries[each.label] in due]
        run = arguments.with_spec(self._whole, step=step, evaluators=evaluators, gates=[*filter(None, gates)])
        return run.model_copy(update={"metadata": metadata.model_copy(update={"name": self._name(step)})})

    def _entry(self, evaluator: Evaluator) -> str:
        """The label that the caller wrote: the evaluator's own, or its suite's."""
        is_member = evaluator.overall and evaluator.label not in self._times
        return evaluator.overall.suite if evaluator.overall and is_member else evaluator.label

    def _resolved(self, gate: Gate, earlier: list[int]) -> Gate | None:
        """As in a fleet, the first evaluation is held only to min and max."""
        if not gate.baseline or gate.baseline.run not in _STAND_INS.values():
            return gate
        known = {step: self._standings.get(step, Standing()) for step in earlier}
        if passed := [step for step in sorted(earlier, reverse=True) if not known[step].is_blocked]:
            step = (
                max(passed, key=lambda s: known[s].merit(gate)) if gate.baseline.run == _BEST else passed[0]
            )
            return gate.model_copy(update={"baseline": Baseline(run=self._name(step))})
        has_bounds = (gate.min, gate.max) != (None, None)
        return gate.model_copy(update={"baseline": None, "max_drop": None}) if has_bounds else None

    def _name(self, step: int) -> str:
        return f"{self._whole.metadata.name}-step-{step}"


def _with_stand_in(gate: Any) -> Any:
    for field, name in _STAND_INS.items():
        if isinstance(gate, Mapping) and gate.get("baseline") == {field: True}:
            return {**gate, "baseline": {"run": name}}
    return gate


def _time(interval: Interval, counts: Counts, max_steps: int) -> Time | None:
    if interval is None:
        return None
    try:
        time = Time.parse(interval, Time(Fraction(max_steps), "ba"))
    except ValueError as error:
        raise InvalidInput(f"The interval {error}.", "InvalidSpec") from error
    if time.unit not in counts:
        raise InvalidInput(
            f"The interval {interval} counts in {time.unit}, and the Trainer does not. Use ba (steps), ep or "
            "dur; or tok, with the Trainer's include_num_input_tokens_seen.",
            "InvalidSpec",
        )
    return time
