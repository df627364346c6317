"""The part of the spec that turns scores into a yes or no."""

from typing import Literal

from pydantic import Field

from evalrun_api.base import Name, Rule, Section, Uri
from evalrun_api.evaluator import Label

DNS_NAME = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"


class Baseline(Section):
    """The result that maxDrop compares with."""

    uri: Uri | None = None
    """A summary.json, latest.json or passed.json."""
    run: Name | None = Field(default=None, pattern=DNS_NAME)
    """Another EvalRun in the namespace. Scoring waits for its results. Locally, its latest.json."""
    model: Uri | None = None
    """In a fleet: one of models, by its displayName, or else its name."""
    previous_checkpoint: bool = False
    """In a fleet: the latest earlier checkpoint that no gate blocked."""
    best_checkpoint: bool = False
    """In a fleet: of the earlier checkpoints that no gate blocked, the best in this gate's metric."""

    rules = (
        Rule(
            "a baseline needs exactly one of uri, run, model, previousCheckpoint and bestCheckpoint",
            "[has(self.uri), has(self.run), has(self.model), self.previousCheckpoint, self.bestCheckpoint]"
            ".exists_one(x, x)",
            lambda b: sum(map(bool, (b.uri, b.run, b.model, b.previous_checkpoint, b.best_checkpoint))) == 1,
        ),
    )

    @property
    def is_checkpoint(self) -> bool:
        return self.previous_checkpoint or self.best_checkpoint

    def location(self, output: str, namespace: str, file: str = "latest.json") -> str:
        """Where the summary lies, if a run shares `output`."""
        return self.uri or f"{output.rstrip('/')}/runs/{namespace}/{self.run}/{file}"


class Gate(Section):
    """A condition on one score."""

    evaluator: Label
    """Label of the evaluator, or of a suite, whose metric is overall."""
    metric: Name
    """Name of the metric."""
    group: Name | None = None
    """A value of the evaluator's groupBy column: the gate looks at that group alone."""
    min: float | None = None
    """Lowest value that passes."""
    max: float | None = None
    """Highest value that passes."""
    max_drop: float | None = Field(default=None, ge=0)
    """How much worse than the baseline the score may be, on paired rows."""
    baseline: Baseline | None = None
    """The result that maxDrop compares with."""
    strict: bool = False
    """The drop's whole 95% interval must lie within maxDrop."""
    min_rows: int = Field(default=1, ge=1)
    """With fewer scored rows (for maxDrop, pairs) the gate is inconclusive."""
    min_paired_share: float = Field(default=0.6, ge=0, le=1)
    """For maxDrop to pass, this share of each result's scored rows must pair with the other's."""
    on_inconclusive: Literal["block", "pass"] = "block"
    """Whether an inconclusive gate blocks. It does regardless if the baseline was scored in another way, if
    there is no score, or if the rows that failed could make it fail."""
    advisory: bool = False
    """Report the verdict and never block."""
    stop_early: bool = False
    """Ask the rows in a random order, and end the run with a partial result once this gate has surely
    failed. For a mean of row scores from 0 to 1, in an evaluator that needs no judge."""

    rules = (
        Rule(
            "a gate needs min, max or maxDrop",
            "has(self.min) || has(self.max) || has(self.maxDrop)",
            lambda g: (g.min, g.max, g.max_drop) != (None, None, None),
        ),
        Rule(
            "maxDrop and baseline need each other",
            "has(self.maxDrop) == has(self.baseline)",
            lambda g: (g.max_drop is None) == (g.baseline is None),
        ),
        Rule(
            "an advisory gate never blocks, so it cannot have stopEarly",
            "!(self.advisory && self.stopEarly)",
            lambda g: not (g.advisory and g.stop_early),
        ),
    )
