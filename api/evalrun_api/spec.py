"""The EvalRun resource as a user writes it."""

from typing import Any, ClassVar, Literal

from pydantic import ConfigDict, Field, field_validator

from evalrun_api.base import Name, Pem, Record, Rule, Section, Uri
from evalrun_api.evaluator import Evaluator
from evalrun_api.gate import DNS_NAME, Gate
from evalrun_api.model import Judge, Model
from evalrun_api.notification import Webhook
from evalrun_api.prices import SharedCap
from evalrun_api.trackers import Mlflow, Wandb, in_fleet
from evalrun_api.workload import NameRef, Pod, Queue, Resources, Stages

# A default label may come from a nested field, which can be no key of a list. The operator checks those.
BY_LABEL: dict[str, Any] = {
    "x-kubernetes-validations": [
        {
            "rule": "self.all(a, a.label == '' && a.benchmark == ''"
            " || self.exists_one(b, b.label == a.label && b.benchmark == a.benchmark))",
            "message": "a label is used twice; give each evaluator its own",
        }
    ]
}
GATES_NAME_EVALUATORS = Rule(
    "gates[].evaluator must be the label of an evaluator",
    "!has(self.gates) || self.gates.all(g, self.evaluators.exists(e,"
    " has(e.suite) || has(e.overall)"
    " || (e.label == '' ? e.benchmark == '' || g.evaluator == e.benchmark : g.evaluator == e.label)))",
    # The labels within a suite are known only to prepare, which checks again.
    lambda s: (
        any(e.suite for e in s.evaluators)
        or {g.evaluator for g in s.gates}
        <= {e.label for e in s.evaluators} | {e.overall.suite for e in s.evaluators if e.overall}
    ),
)


class Output(Section):
    """Where responses and results go."""

    uri: str = Field(default="", max_length=2048)
    """A prefix (s3://, gs://, az://) or a folder. Runs that share it share responses. Default: the cluster's,
    and in a local run the folder results."""
    mlflow: Mlflow | None = None
    """Also send the scores, the gates and the report to MLflow."""
    wandb: Wandb | None = None
    """Also send them to Weights & Biases."""

    def in_fleet(self, curve: str | None) -> "Output":
        trackers = {"mlflow": in_fleet(self.mlflow, curve), "wandb": in_fleet(self.wandb, curve)}
        return self.model_copy(update={name: each for name, each in trackers.items() if each})


class Storage(Section):
    """How to reach S3. Without it, the usual AWS variables and workload identity apply."""

    endpoint_url: Uri | None = None
    """URL of an S3-compatible server."""
    region: Name | None = None
    """Region of the buckets."""
    secret_ref: NameRef | None = None
    """A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AZURE_STORAGE_CONNECTION_STRING."""
    ca_bundle: Pem | None = None
    """PEM certificates of a private CA to trust."""


class EvalRunSpec(Section):
    """One model, evaluated on one or more datasets."""

    model: Model | None = None
    """The model to evaluate. Not needed when every evaluator has a prediction column or is an arena."""
    step: int | None = Field(default=None, ge=0)
    """The model's training step, for plotting scores against it. A fleet sets it for each checkpoint."""
    judge: Judge | None = None
    """The model that grades answers for the judge metrics."""
    evaluators: list[Evaluator] = Field(min_length=1, max_length=256, json_schema_extra=BY_LABEL)
    """What to ask and how to score it."""
    gates: list[Gate] = Field(default=[], max_length=64)
    """Conditions on the scores."""
    output: Output = Field(default_factory=Output)
    """Where responses and results go."""
    storage: Storage = Field(default_factory=Storage)
    """How to reach S3."""
    max_cost: float | None = Field(default=None, gt=0)
    """The most that the execution may spend on endpoints, at their prices: all shards and the judge together.
    The run stops before a request could pass it, and keeps its work."""
    shared_cap: SharedCap | None = None
    """A further cap, which other runs share. A fleet sets it from its own maxCost."""
    shards: int = Field(default=1, ge=1, le=256)
    """Infer pods that share the requests."""
    nodes: int = Field(default=1, ge=1, le=32)
    """Pods that each shard's model spans, on vLLM. Each gets resources. A local run ignores it."""
    resources: Resources = Field(default_factory=Resources)
    """Resources of each infer pod. Several GPUs share one large model, or hold copies of a small one."""
    pod: Pod = Field(default_factory=Pod)
    """Settings for the pods of every stage."""
    stages: Stages = Field(default_factory=Stages)
    """Settings for single stages."""
    queue: Queue | None = None
    """A Kueue queue, in which the infer Job, and a judge Job that has GPUs, wait for admission."""
    deadline_seconds: int | None = Field(default=None, ge=1, le=2**31 - 1)
    """The run fails this long after it started or resumed. Waiting for a queue or a node counts."""
    stall_seconds: int = Field(default=600, ge=1)
    """An engine that takes longer over one step, or six times as long to start, is restarted."""
    keep_jobs_seconds: int = Field(default=86400, ge=0, le=2**31 - 1)
    """How long after the run's end its Jobs and pods are deleted. The run and its results stay."""
    webhooks: list[Webhook] = Field(default=[], max_length=8)
    """Whom to tell when a gate blocks or the run fails."""
    ignore_defaults: bool = False
    """Take none of the defaults that are set for the cluster and the namespace."""
    suspend: bool = False
    """Remove the run's pods. It resumes from its stored responses when this is false again."""
    rerun: str = Field(default="", max_length=253)
    """Any new value asks for a new execution."""

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "model is required unless every evaluator has dataset.keys.prediction or rates an arena",
            # CEL has no type for keys, whose values are a string or a list: dyn() reaches it all the same.
            "has(self.model) || self.evaluators.all(e, dyn(e).?dataset.?keys.?prediction.hasValue()"
            " || has(e.suite) || (e.?evalType.orValue('') == 'arena' && !e.?arena.?collect.orValue(false)))",
            lambda s: s.model is not None or all(e.is_recorded or e.suite for e in s.evaluators),
        ),
        GATES_NAME_EVALUATORS,
        Rule(
            "nodes works only with engine vllm",
            "self.nodes == 1 || !has(self.model)"
            " || (!has(self.model.endpoint) && self.model.?engine.orValue('vllm') == 'vllm')",
            lambda s: (
                s.nodes == 1 or not s.model or (not s.model.endpoint and s.model.engine in (None, "vllm"))
            ),
        ),
        Rule(
            "the baselines model, previousCheckpoint and bestCheckpoint work only in an EvalFleet; "
            "use run or uri",
            "!has(self.gates) || self.gates.all(g, !has(g.baseline) || has(g.baseline.uri)"
            " || has(g.baseline.run))",
            lambda s: all(g.baseline.uri or g.baseline.run for g in s.gates if g.baseline),
        ),
    )

    @field_validator("evaluators")
    @classmethod
    def _labels_differ(cls, evaluators: list[Evaluator]) -> list[Evaluator]:
        labels = [evaluator.label for evaluator in evaluators]
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise ValueError(f"the label {repeated[0]} is used twice; give each evaluator its own")
        return evaluators

    @property
    def baseline_runs(self) -> list[str]:
        return sorted({gate.baseline.run for gate in self.gates if gate.baseline and gate.baseline.run})

    @property
    def infer_resources(self) -> Resources:
        return self.stages.infer.resources or self.resources

    @property
    def judge_resources(self) -> Resources:
        return self.stages.judge.resources or Resources()


class Metadata(Record):
    """The fields of Kubernetes' metadata that a run's results depend on."""

    name: Name = Field(pattern=DNS_NAME)
    namespace: Name = Field(default="default", pattern=DNS_NAME)


class EvalRun(Section):
    """A whole manifest."""

    model_config = ConfigDict(title="EvalRun")

    api_version: Literal["evalrun.dev/v1alpha1"]
    kind: Literal["EvalRun"]
    metadata: Metadata
    spec: EvalRunSpec
