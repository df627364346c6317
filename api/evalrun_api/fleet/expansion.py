"""From a fleet to its runs. The operator and the local command expand a fleet alike."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from evalrun_api.evaluator import Evaluator
from evalrun_api.execution import execution_id
from evalrun_api.fleet import arena
from evalrun_api.fleet.checkpoints import Checkpoint, CheckpointsStatus
from evalrun_api.fleet.spec import EvalFleet
from evalrun_api.fleet.variants import Variant
from evalrun_api.gate import Baseline, Gate
from evalrun_api.model import Model
from evalrun_api.prices import SharedCap
from evalrun_api.reports import Score
from evalrun_api.spec import EvalRunSpec

_MAX_NAME = 63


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


@dataclass(frozen=True)
class Member:
    """One of a fleet's runs."""

    name: str
    spec: EvalRunSpec
    checkpoint: Checkpoint | None = None


@dataclass(frozen=True)
class Expansion:
    fleet: EvalFleet
    record: CheckpointsStatus | None = None
    tick: str | None = None
    """The schedule's latest time."""
    ended: Mapping[str, Standing] = field(default_factory=dict)
    """By run."""

    def members(self) -> list[Member]:
        """Every run comes after its baselines."""
        arrived = self.record.current if self.record else []
        checkpoints = [self._of_checkpoint(each, arrived[:index]) for index, each in enumerate(arrived)]
        return [*self._models.values(), *checkpoints]

    def of_step(self, step: int) -> Member:
        arrived = self.record.current if self.record else []
        index = [each.step for each in arrived].index(step)
        return self._of_checkpoint(arrived[index], arrived[:index])

    def rating(self, results: Mapping[str, str]) -> Member | None:
        """The run that rates an arena, once the models' runs have ended. `results` is by run."""
        entrants = {model: results[run.name] for model, run in self._models.items() if run.name in results}
        if not arena.labels(self._shared) or len(entrants) < 2:
            return None
        return Member(_name(self.fleet.metadata.name, "ratings"), arena.rating(self._shared, entrants))

    def checkpoint_run(self, step: int) -> str:
        return _name(self.fleet.metadata.name, f"step-{step}")

    @cached_property
    def _shared(self) -> EvalRunSpec:
        template = self.fleet.spec.template
        evaluators = [
            Evaluator.model_validate(each.model_dump(exclude={"eval_interval"}))
            for each in template.evaluators
        ]
        changes: dict[str, object] = {"evaluators": evaluators, "output": template.output.in_fleet(None)}
        if cap := self.fleet.spec.max_cost:
            name = f"{self.fleet.metadata.name}.{_hash(f'{template.rerun} {self.tick}')}"
            changes["shared_cap"] = SharedCap.model_validate({"name": name, "maxCost": cap})
        return EvalRunSpec.model_construct(**dict(template)).model_copy(update=changes)

    @cached_property
    def _models(self) -> dict[str, Member]:
        """Baselines come first, and are compared only with those before them, so none waits in a ring."""
        spec = self.fleet.spec
        baselines = {gate.baseline.model for gate in spec.template.gates if gate.baseline}
        members: dict[str, Member] = {}
        by_variant: dict[str, dict[str, Member]] = defaultdict(dict)
        for model in sorted(spec.models, key=lambda model: model.shown_name not in baselines):
            for variant in spec.variants or (None,):
                # A baseline model is taken in the same variant.
                earlier = by_variant[variant.name if variant else ""]
                gates = _gates(spec.template.gates, earlier, lambda _: None)
                run = self._shared.model_copy(
                    update={"model": spec.completed(model), "gates": gates, "rerun": self._rerun(earlier)}
                )
                run = variant.applied_to(run) if variant else arena.collecting(run)
                assert run.model
                member = Member(self._model_run(model, variant), run)
                members[run.model.shown_name] = earlier[model.shown_name] = member
        return members

    def _rerun(self, earlier: dict[str, Member]) -> str:
        """A verdict must not outlive the baseline model that it was reached against."""
        template = self.fleet.spec.template
        named = sorted(
            {gate.baseline.model for gate in template.gates if gate.baseline} & earlier.keys(), key=str
        )
        baselines = "".join(execution_id("", earlier[str(name)].spec) for name in named)
        return " ".join(filter(None, [template.rerun, self.tick, baselines and _hash(baselines)]))

    def _model_run(self, model: Model, variant: Variant | None) -> str:
        fleet, shown = self.fleet.metadata.name, model.shown_name
        last = shown.rstrip("/").rpartition("/")[2]
        if variant:
            shown, last = f"{shown}:{variant.name}", f"{last[:14]}-{variant.name}"
        slug = re.sub("[^a-z0-9]+", "-", last.lower())[:28].strip("-")
        return _name(fleet, "-".join(filter(None, [slug, _hash(f"{fleet}/{shown}")])))

    def _of_checkpoint(self, checkpoint: Checkpoint, earlier: Sequence[Checkpoint]) -> Member:
        evaluators = [each for each in self._shared.evaluators if _is_due(each.label, checkpoint)]
        gates = [gate for gate in self._shared.gates if _is_due(self._entry(gate.evaluator), checkpoint)]
        changes = {
            "model": self._checkpoint_model(checkpoint),
            "step": checkpoint.step,
            "output": self.fleet.spec.template.output.in_fleet(self.fleet.metadata.name),
            "evaluators": evaluators,
            "gates": _gates(gates, self._models, lambda gate: self._earlier(checkpoint, gate, earlier)),
        }
        return Member(
            self.checkpoint_run(checkpoint.step), self._shared.model_copy(update=changes), checkpoint
        )

    def _entry(self, label: str) -> str:
        """The evaluator that says when a gate is due. The suites that it may lie in are due together."""
        evaluators = self._shared.evaluators
        if any(each.label == label for each in evaluators):
            return label
        return next(each.label for each in evaluators if each.suite or each.overall)

    def _checkpoint_model(self, checkpoint: Checkpoint) -> Model:
        spec = self.fleet.spec
        assert spec.checkpoints
        uri, shared = f"{spec.checkpoints.uri.rstrip('/')}/{checkpoint.path}", spec.template.model
        base = shared.name if shared and checkpoint.is_adapter else None
        fields = {"name": base, "adapter": uri} if base else {"name": uri}
        # One name for all steps, so that they make one curve.
        shown = (shared and shared.display_name) or self.fleet.metadata.name
        return spec.completed(Model.model_validate(fields | {"displayName": shown}))

    def _earlier(self, checkpoint: Checkpoint, gate: Gate, earlier: Sequence[Checkpoint]) -> Baseline | None:
        """Only earlier arrivals count, so that a late upload restarts no other run. None for the first."""
        assert self.record
        due = [each.step for each in earlier if _is_due(self._entry(gate.evaluator), each)]
        before = {step: self.ended.get(self.checkpoint_run(step)) for step in due if step < checkpoint.step}
        if (step := baseline_step(gate, before)) is not None:
            return Baseline(run=self.checkpoint_run(step))
        # A run that is gone or has failed may have a result in storage. If not, the gate is inconclusive.
        gone = {*self.record.taken} - {*self.record.unfit, *(each.step for each in self.record.current)}
        steps = [step for step in gone if due and step < checkpoint.step]
        if not steps and before and (last := before[max(before)]) and not last.has_result:
            steps = [max(before)]
        if not steps:
            return None
        stored = Baseline(run=self.checkpoint_run(max(steps)))
        output, namespace = self._shared.output.uri, self.fleet.metadata.namespace
        return Baseline(uri=stored.location(output, namespace, "passed.json"))


def _is_due(label: str, checkpoint: Checkpoint) -> bool:
    return checkpoint.evaluators is None or label in checkpoint.evaluators


def _gates(
    gates: Sequence[Gate], models: dict[str, Member], earlier: Callable[[Gate], Baseline | None]
) -> list[Gate]:
    """Where a run has no baseline, being the baseline or the first checkpoint, only min and max apply."""
    kept = []
    for gate in gates:
        baseline = gate.baseline
        if baseline and baseline.model:
            baseline = Baseline(run=models[baseline.model].name) if baseline.model in models else None
        elif baseline and baseline.is_checkpoint:
            baseline = earlier(gate)
        if baseline:
            kept.append(gate.model_copy(update={"baseline": baseline}))
        elif (gate.min, gate.max) != (None, None):
            kept.append(gate.model_copy(update={"baseline": None, "max_drop": None}))
    return kept


def _name(fleet: str, suffix: str) -> str:
    room = _MAX_NAME - len(suffix) - 1
    head = fleet if len(fleet) <= room else f"{fleet[: room - 7].rstrip('.-')}-{_hash(fleet)}"
    return f"{head}-{suffix}"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:6]
