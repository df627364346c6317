"""What a result was made from: the `provenance` of a summary."""

from typing import Any, Literal

from pydantic import Field

from evalrun_api.base import Record


class ModelProvenance(Record):
    name: str
    key: str
    """Of its folder in the cache."""
    engine: str
    source: str | None
    weights_hash: str | None
    adapter: str | None
    adapter_hash: str | None
    dtype: str
    window: int | None
    prompt_form: Literal["chat", "plain"] | None = None
    """None in results of version 0.1.0."""
    chat_template_hash: str | None


class MetricProvenance(Record):
    aggregate: str
    lower_is_better: bool
    bounds: tuple[float, float] | None = None
    """The least and the most that a row can score, where that is known."""


class Setup(Record):
    """All that shaped an evaluator's figures, beside the model under test.

    Each part maps a name that a user knows, such as answerPattern or "the judge", to its value or to a hash
    of it. A name is left out while it has its default. Results with other scoring or other helping models
    do not compare. Other prompts, generation settings or environment are the experiment, and are named.
    """

    rows: dict[str, str] = Field(default={})
    prompts: dict[str, str] = Field(default={})
    generation: dict[str, str] = Field(default={})
    scoring: dict[str, str] = Field(default={})
    """What bears on every metric."""
    metric_scoring: dict[str, dict[str, str]] = Field(default={})
    """By the metric's name, what bears on it alone."""
    models: dict[str, str] = Field(default={})
    environment: dict[str, str] = Field(default={})


class EvaluatorProvenance(Record):
    benchmark: str | None = None
    dataset: str
    keys: dict[str, str | list[str]] = Field(default={})
    data_hash: str
    prompt_hash: str
    first_prompt: str | None
    generation: dict[str, Any] | None
    """None where nothing was generated."""
    metrics: dict[str, MetricProvenance] = Field(min_length=1)
    columns: dict[str, str]
    """For each part that samples.jsonl adds to a row, its column."""
    setup: Setup | None = None
    """None in results of earlier releases."""
    is_sample: bool = False
    """Whether limit or sample chose the rows, or the replies were drawn at random."""


class InferenceProvenance(Record):
    """Summed over the pods."""

    computed_tokens: int = 0
    load_seconds: float = 0
    download_seconds: float = 0
    """The part of load_seconds that went on waiting for the model's files."""
    busy_seconds: float = 0
    total_seconds: float = 0
    engine_versions: list[str] = Field(default=[])
    """Behind all the responses, reused ones included."""


class Provenance(Record):
    run: str
    namespace: str
    execution_id: str
    step: int | None
    started_at: str
    finished_at: str
    model: ModelProvenance | None
    """None where every reply was recorded."""
    judge: ModelProvenance | None
    evaluators: dict[str, EvaluatorProvenance]
    versions: dict[str, str]
    inference: InferenceProvenance = Field(default_factory=InferenceProvenance)
