"""The EvalFleet resource as a user writes it."""

from datetime import UTC, datetime
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import ConfigDict, Field, ValidationError, model_validator

from evalrun_api.base import Name, Rule, Section, Uri
from evalrun_api.evaluator import Evaluator
from evalrun_api.fleet import arena
from evalrun_api.fleet.intervals import Pattern, Time
from evalrun_api.fleet.variants import Variant, check_variants
from evalrun_api.model import Model
from evalrun_api.spec import BY_LABEL, GATES_NAME_EVALUATORS, EvalRunSpec, Metadata
from evalrun_api.trackers import names_a_run

Interval = int | Annotated[str, Field(max_length=32)]

_SHORTHANDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


class SharedModel(Model):
    """Settings for every model and checkpoint of a fleet."""

    name: Uri | None = None  # type: ignore[assignment]
    """The base of checkpoints that are LoRA adapters. Default: the one that each adapter names."""


class FleetEvaluator(Evaluator):
    """One dataset, asked and scored in one way."""

    eval_interval: Interval | None = None
    """Replaces checkpoints.evalInterval for this evaluator."""


class Template(EvalRunSpec):
    """An EvalRun's spec, which the fleet completes with each model."""

    model: SharedModel | None = None
    """Settings for every model and checkpoint. A field that one of models sets wins."""
    evaluators: list[FleetEvaluator] = Field(  # type: ignore[assignment]
        min_length=1, max_length=256, json_schema_extra=BY_LABEL
    )
    """What to ask and how to score it."""
    rerun: str = Field(default="", max_length=200)
    """Any new value evaluates every model again, and every checkpoint that is still there."""

    rules = (GATES_NAME_EVALUATORS,)


class Checkpoints(Section):
    """A training run's checkpoints: Hugging Face folders or LoRA adapters."""

    uri: Uri
    """The s3:// prefix or folder that holds them."""
    pattern: Name = "ep{epoch}-ba{batch}"
    """Its path below uri, with {step} or {batch}, {epoch}, {token}, {sample}, {iteration} and *."""
    eval_interval: Interval | None = None
    """Composer's interval, such as 1ep, 500ba, 3e9tok or 0.25dur; 0 is never. Default: every checkpoint."""
    max_duration: Interval | None = None
    """The training's length, such as 2100ba. The checkpoint that reaches it is final, and always counts."""
    final_after_seconds: int = Field(default=3600, ge=0)
    """The newest checkpoint also counts as final once it has been the newest for this long."""
    marker: Name | None = None
    """A file that the trainer writes last. A checkpoint without it is still being uploaded."""
    settle_seconds: int = Field(default=10, ge=0, le=3600)
    """A checkpoint whose files change within this time is still being uploaded."""
    scan_seconds: int = Field(default=60, ge=1, le=86400)
    """The pause between two scans."""

    def time(self, value: Interval) -> Time:
        whole = None if self.max_duration is None else Time.parse(self.max_duration)
        time = Time.parse(value, whole)
        if time.amount and time.unit not in Pattern(self.pattern).units:
            raise ValueError(f"{value} counts in {time.unit}, which the pattern {self.pattern} does not hold")
        return time


class EvalFleetSpec(Section):
    """One evaluation, applied to many models and checkpoints."""

    template: Template
    """The spec of every run."""
    models: list[Model] = Field(default=[], max_length=256)
    """One run for each. A model is known by its displayName, or else by its name."""
    variants: list[Variant] = Field(default=[], max_length=64)
    """Each model has one run for each. The leaderboard then tests every run against the best."""
    checkpoints: Checkpoints | None = None
    """One run for each new checkpoint."""
    schedule: Name | None = None
    """Cron expression: when to evaluate the models again."""
    time_zone: Name = "UTC"
    """Time zone of the schedule, such as Europe/Berlin."""
    max_concurrent: int = Field(default=4, ge=1, le=256)
    """Most runs at work at one time. Those that share an engine count as one."""
    max_cost: float | None = Field(default=None, gt=0)
    """The most that all runs together may spend on endpoints. It counts anew at each time of the schedule,
    and with a new template.rerun."""
    runs_per_engine: int = Field(default=16, ge=1, le=64)
    """Most runs that one engine serves in turn, where they share an architecture. 1 gives each its own."""
    suspend: bool = False
    """Suspend the unfinished runs, and start no run and no scan."""
    successful_runs_history_limit: int = Field(default=20, ge=1, le=200)
    """Runs of checkpoints to keep that ended Ready. Results stay in storage all the same."""
    failed_runs_history_limit: int = Field(default=10, ge=1, le=200)
    """Runs of checkpoints to keep that failed, or that a gate blocks."""

    rules = (
        Rule(
            "a fleet needs models or checkpoints",
            "has(self.checkpoints) || (has(self.models) && size(self.models) > 0)",
            lambda f: f.checkpoints is not None or bool(f.models),
        ),
        Rule(
            "schedule needs models: a checkpoint is evaluated once",
            "!has(self.schedule) || (has(self.models) && size(self.models) > 0)",
            lambda f: f.schedule is None or bool(f.models),
        ),
        Rule(
            "variants works with models, not with checkpoints",
            "!has(self.variants) || size(self.variants) == 0 || !has(self.checkpoints)",
            lambda f: not (f.variants and f.checkpoints),
        ),
        Rule(
            "a fleet sets each run's step and suspend; use spec.suspend, and remove them from template",
            "!has(self.template.step) && !(has(self.template.suspend) && self.template.suspend)",
            lambda f: f.template.step is None and not f.template.suspend,
        ),
    )

    @model_validator(mode="after")
    def _check_across_parts(self) -> Self:
        self._check_models()
        check_variants(self.variants, self.template.evaluators, [*map(self.completed, self.models)])
        self._check_intervals()
        if not self.checkpoints and names_a_run(self.template.output.mlflow, self.template.output.wandb):
            raise ValueError("a tracker's runId and runName need checkpoints; each model gets its own run")
        self._check_suites()
        arena.check(self.template, [model.shown_name for model in self.models], bool(self.checkpoints))
        self.next_tick(datetime.now(UTC))
        return self

    def _check_models(self) -> None:
        names = [model.shown_name for model in self.models]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"models holds {repeated[0]} twice; give each its own displayName")
        for baseline in filter(None, (gate.baseline for gate in self.template.gates)):
            if baseline.model and baseline.model not in names:
                raise ValueError(f"the baseline {baseline.model} is not among models: {', '.join(names)}")
            if baseline.is_checkpoint and not self.checkpoints:
                raise ValueError("a baseline of bestCheckpoint or previousCheckpoint needs checkpoints")
        for model in self.models:
            try:
                self.completed(model)
            except ValidationError as error:
                raise ValueError(
                    f"{model.shown_name} with template.model: {error.errors()[0]['msg']}"
                ) from None

    def _check_intervals(self) -> None:
        intervals = [evaluator.eval_interval for evaluator in self.template.evaluators]
        if self.checkpoints is None:
            if set(intervals) != {None}:
                raise ValueError("an evaluator's evalInterval needs checkpoints")
            return
        if self.template.model and self.template.model.endpoint:
            raise ValueError("checkpoints cannot run behind template.model.endpoint; move it into models")
        Pattern(self.checkpoints.pattern)
        for interval in (*intervals, self.checkpoints.eval_interval, self.checkpoints.max_duration):
            if interval is not None:
                self.checkpoints.time(interval)

    def _check_suites(self) -> None:
        """Which suite a label lies in is not known here, and part of a suite has no overall score."""
        evaluators, gated = self.template.evaluators, {gate.evaluator for gate in self.template.gates}
        is_tied = any(each.overall for each in evaluators) or gated - {each.label for each in evaluators}
        if is_tied and len({each.eval_interval for each in evaluators if each.suite or each.overall}) > 1:
            raise ValueError(
                "with overall, or a gate on part of a suite, all suites and their parts need one evalInterval"
            )

    def completed(self, model: Model) -> Model:
        """The model with those of the template's settings that it does not give itself."""
        shared = self.template.model.model_dump(exclude_unset=True) if self.template.model else {}
        return Model.model_validate(
            shared | model.model_dump(exclude_unset=True) | {"displayName": model.display_name}
        )

    def next_tick(self, now: datetime, backwards: bool = False) -> datetime | None:
        if self.schedule is None:
            return None
        try:
            local = now.astimezone(ZoneInfo(self.time_zone))
        except (KeyError, ValueError, OSError):
            raise ValueError(f"timeZone {self.time_zone} is unknown; write it as Europe/Berlin") from None
        try:
            tick = next(CronSim(_SHORTHANDS.get(self.schedule, self.schedule), local, backwards), None)
        except CronSimError as error:
            raise ValueError(f"schedule {self.schedule} is no cron expression: {error}") from None
        return tick.astimezone(UTC) if tick else None


class EvalFleet(Section):
    """A whole manifest."""

    model_config = ConfigDict(title="EvalFleet")

    api_version: Literal["evalrun.dev/v1alpha1"]
    kind: Literal["EvalFleet"]
    metadata: Metadata
    spec: EvalFleetSpec
