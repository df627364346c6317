"""summary.json: the result of one execution."""

from typing import Literal

from pydantic import Field

from evalrun_api.base import Record
from evalrun_api.prices import Cost
from evalrun_api.provenance import Provenance

Verdict = Literal["passed", "failed", "inconclusive"]


class Estimate(Record):
    """A score and its 95% interval. A figure that does not exist is null."""

    value: float | None
    stderr: float | None
    low: float | None
    high: float | None


class GroupResult(Record):
    rows: int
    valid: int
    metrics: dict[str, Estimate]


class ConfusionMatrix(Record):
    classes: list[str]
    counts: list[list[int]]
    """counts[gold][predicted]."""
    unparsed: list[int]
    """Rows of each gold class whose reply named no class."""


class JudgeAgreement(Record):
    """How a judge's verdicts match a column of people's labels."""

    rows: int
    agreement: Estimate
    kappa: float | None


class Standing(Record):
    battles: int
    win_rate: float


class ArenaResult(Record):
    """What an arena's ratings rest on. In a win rate, a tie is half a win."""

    battles: int
    ties: int
    prompts: int
    left_out: int = 0
    """Battles beyond arena.maxBattles."""
    errors: dict[str, int] = Field(default={})
    """Battles without a verdict, by error code."""
    anchor: str | None
    models: dict[str, Standing]
    win_rates: dict[str, dict[str, float]]
    """winRates[model][opponent], for those that met."""
    undecided: dict[str, dict[str, int]] = Field(default={})
    """undecided[model][opponent]: battles lost to a failure of the judge, or of a model's request."""
    games: dict[str, dict[str, int]] = Field(default={})
    """The battles behind each win rate. Only beside undecided ones, for a gate to weigh those."""
    groups: list[list[str]]
    """Models that are linked by battles. Ratings compare only within a group."""
    warnings: list[str]


class EvaluatorResult(Record):
    eval_type: str
    samples: str
    rows: int
    valid: int
    truncated: int
    unparsed: int
    filtered: int = 0
    """Rows with a reply that a content filter stopped, or that the server marked as a refusal."""
    errors: dict[str, int]
    """Invalid rows by error code."""
    metrics: dict[str, Estimate]
    notes: dict[str, int] = Field(default={})
    """Valid rows by remarkable event, such as a program that ran out of time."""
    warnings: list[str] = Field(default=[])
    """What a reader should know before trusting these scores."""
    groups: dict[str, GroupResult] | None = None
    macro: dict[str, Estimate] | None = None
    confusion_matrix: ConfusionMatrix | None = None
    judge_agreement: dict[str, JudgeAgreement] | None = None
    ratings: dict[str, Estimate] | None = None
    """Of an arena: Elo by model, best first."""
    arena: ArenaResult | None = None


class SuitePart(Record):
    """How an evaluator entered a suite's overall score."""

    weight: float
    metrics: list[str]
    chance: float
    groups: dict[str, float]
    design_effect: float
    score: Estimate
    """Normalised by chance, before the weight."""


class SuiteResult(Record):
    overall: Estimate
    parts: dict[str, SuitePart]
    """By the evaluator's label."""


class RequestCounts(Record):
    total: int
    computed: int
    reused: int
    failed: int = 0


class TokenUse(Record):
    """Tokens that the execution spent; reused responses cost none."""

    prompt: int = 0
    """Tokens of the prompts."""
    output: int = 0
    """Tokens that were generated."""


class GpuTime(Record):
    """GPU-seconds, by what the GPUs were held for."""

    weights: float = 0
    """Waiting for the model's files to download."""
    starting: float = 0
    """Starting the engine, or swapping the weights of one that runs."""
    computing: float = 0
    """Answering requests."""


class ComparedBaseline(Record):
    """The result that a gate's maxDrop was compared with. All but uri is null if it is missing."""

    uri: str
    execution_id: str | None = None
    """Which result a latest.json or passed.json held at the time."""
    model: str | None = None
    value: float | None = None
    """Its score on all its rows, or on all those of the gate's group."""


class GateResult(Record):
    evaluator: str
    metric: str
    group: str | None = None
    verdict: Verdict
    blocking: bool
    """Whether this verdict blocks the run."""
    message: str
    baseline: ComparedBaseline | None = None


class Summary(Record):
    format_version: Literal[1] = 1
    uri: str
    provenance: Provenance
    requests: RequestCounts
    tokens: TokenUse
    judge_requests: RequestCounts | None = None
    judge_tokens: TokenUse | None = None
    cost: Cost | None = None
    """None unless an endpoint has prices."""
    gpu_seconds: float = 0
    """GPUs times the seconds for which infer and judge used them, the model's loading included."""
    gpu_time: GpuTime | None = None
    """The parts of gpu_seconds. None in results of earlier releases."""
    evaluators: dict[str, EvaluatorResult]
    suites: dict[str, SuiteResult] | None = None
    gates: list[GateResult]
    stopped_early: bool = False
    """A gate with stopEarly ended the run. The scores are of some rows only, and are no baseline."""
    warnings: list[str] = Field(default=[])
    """About the run as a whole. Each evaluator has its own."""

    @property
    def is_blocked(self) -> bool:
        return any(gate.blocking for gate in self.gates)
