"""What a stage's pod tells the operator, and how the operator starts it.

A pod has no Kubernetes token, so it reports through marked lines in its log, and a failure also
through its termination message. The marker holds the execution id, which text from a dataset or a
model cannot know. Reports come in checksummed parts because logs are stored in 16 KiB pieces.
"""

import contextlib
import re
import zlib
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from evalrun_api.base import Record
from evalrun_api.fleet.checkpoints import Scanned
from evalrun_api.model import EngineKind
from evalrun_api.notification import Delivery
from evalrun_api.summary import GateResult, GpuTime, RequestCounts, TokenUse

StageName = Literal["prepare", "infer", "judge", "score"]

EXIT_RETRY = 1
EXIT_INVALID = 2
EXIT_PERMANENT = 4
EXIT_TERMINATED = 143

# Reasons of failures that are mended by running the stages again, and how often that is tried.
ENGINE_STALLED = "EngineStalled"
RESPONSES_MISSING = "ResponsesMissing"
MOST_REPAIRS = 2

# For the pods of a model that spans nodes.
JOB_UID = "EVALRUN_JOB_UID"
POD_ADDRESS = "EVALRUN_POD_ADDRESS"

MODEL_API_KEY = "OPENAI_API_KEY"
MODEL_API_URL = "OPENAI_BASE_URL"
"""The server that MODEL_API_KEY is for."""
MODEL_HUB_TOKEN = "HF_TOKEN"
JUDGE_API_KEY = "EVALRUN_JUDGE_API_KEY"
CA_BUNDLE = "EVALRUN_CA_BUNDLE"
JUDGE_HUB_TOKEN = "EVALRUN_JUDGE_HF_TOKEN"

MARKER = "evalrun-report/1"
MAX_DIGEST_SCORES = 1024
MAX_DIGEST_RATINGS = 256
_PART_CHARACTERS = 4000


class ModelSize(Record):
    """What a model takes, by its files and the plan's requests."""

    download_bytes: int = 0
    """Weights that each pod fetches from the hub or S3, unless its cache has them."""
    weight_bytes: int = 0
    """Weights in memory, in the run's precision."""
    window: int | None = None
    """Tokens that the engine must hold for one request, at most."""
    kv_cache_bytes: int = 0
    """The KV cache of one such request; 0 where it is not known."""


class Planned(Record):
    """From prepare: which stages are needed."""

    kind: Literal["planned"] = "planned"
    requests: int
    missing: int
    """Requests with no stored response. With none, infer is not started."""
    engine: EngineKind | None
    judge_engine: EngineKind | None
    """Null when no verdict is missing, so that judge is not started."""
    size: ModelSize | None = None
    judge_size: ModelSize | None = None
    architecture: str | None = None


class Progress(Record):
    """From one shard of infer, or from judge or score. `done` includes what an earlier pod stored."""

    kind: Literal["progress"] = "progress"
    done: int
    total: int
    stopped_early: bool = False
    """A gate has surely failed, so the rest is not computed, and no judge is needed."""


class Waiting(Record):
    """From any stage: what it waits for. Status shows it until a later Progress, or an empty message.

    Print it again at least every 10 s while it holds: the operator reads only the log's last lines.
    """

    kind: Literal["waiting"] = "waiting"
    message: str


class Score(Record):
    """One metric of one evaluator."""

    evaluator: str
    """Label of the evaluator."""
    metric: str
    """Name of the metric."""
    value: float | None = None
    """The score; absent when no row could be scored."""
    low: float | None = None
    """Lower bound of the 95% interval."""
    high: float | None = None
    """Upper bound of the 95% interval."""
    lower_is_better: bool = False
    """Whether a lower value is the better one, as with a perplexity."""


class Rating(Record):
    """One model's place in an arena."""

    evaluator: str
    """Label of the evaluator."""
    model: str
    """Name of the model."""
    value: float | None = None
    """Its Elo rating; absent when it fought no battle."""
    low: float | None = None
    """Lower bound of the 95% interval."""
    high: float | None = None
    """Upper bound of the 95% interval."""
    group: int | None = None
    """Set when some models never met, even through others. Ratings compare only within a group."""


class RowCounts(Record):
    """How far an evaluator's scores can be trusted."""

    evaluator: str
    """Label of the evaluator."""
    rows: int
    """Rows in all."""
    valid: int
    """Rows that were scored."""
    truncated: int
    """Rows with a reply that was cut off."""
    unparsed: int
    """Rows with a reply that held no readable answer."""


class Digest(Record):
    """From score: the part of the summary that goes into status."""

    kind: Literal["digest"] = "digest"
    results_uri: str
    requests: RequestCounts
    tokens: TokenUse | None = None
    judge_tokens: TokenUse | None = None
    gpu_seconds: float | None = None
    gpu_time: GpuTime | None = None
    scores: list[Score]
    scores_left_out: int = 0
    """Scores past MAX_DIGEST_SCORES, found only in the summary."""
    ratings: list[Rating] = Field(default=[])
    ratings_left_out: int = 0
    rows: list[RowCounts]
    gates: list[GateResult]
    stopped_early: bool = False


class PairedTest(Record):
    """A run's overall score minus the best run's, on the rows that both scored."""

    pairs: int
    """Rows that both scored."""
    difference: float | None = None
    """Absent when no rows pair."""
    low: float | None = None
    """Lower bound of the 95% interval."""
    high: float | None = None
    """Upper bound of the 95% interval."""
    p_value: float | None = None
    """Two-sided, and corrected for all pairs of runs, since any of them could have come out best."""


class Compared(Record):
    """From the Job that follows the runs of a fleet's variants."""

    kind: Literal["compared"] = "compared"
    tests: dict[str, PairedTest]
    """By the name of the run."""


class Failed(Record):
    """Why a stage failed. Its JSON is also the pod's termination message."""

    kind: Literal["failed"] = "failed"
    reason: str
    """CamelCase, fit for a condition's reason."""
    message: str


class Notified(Record):
    """From the Job that follows a failure or a blocked gate."""

    kind: Literal["notified"] = "notified"
    log_uri: str | None
    deliveries: list[Delivery]
    message: str


class BookingEnded(Record):
    """From a pod that serves several runs: it is through with this one."""

    kind: Literal["turn"] = "turn"
    failure: Failed | None = None
    is_invalid_input: bool = False


class Spent(Record):
    """From infer and judge, every few seconds: what this pod has spent on the execution so far."""

    kind: Literal["spent"] = "spent"
    gpu_time: GpuTime
    tokens: TokenUse


Report = Notified | Planned | Progress | Waiting | Digest | Failed | Scanned | Spent | BookingEnded | Compared
_REPORT: TypeAdapter[Report] = TypeAdapter(Annotated[Report, Field(discriminator="kind")])


def stage_command(stage: StageName, manifest: str, execution_id: str, shards: int = 1) -> list[str]:
    """`manifest` is the path of an EvalRun as JSON. A shard reads its index from JOB_COMPLETION_INDEX."""
    return ["evalrun-stage", stage, manifest, execution_id, str(shards)]


def encode(execution_id: str, report: Report) -> list[str]:
    text = report.model_dump_json(ensure_ascii=True)
    parts = [text[start : start + _PART_CHARACTERS] for start in range(0, len(text), _PART_CHARACTERS)]
    marker = f"{MARKER} {execution_id} {zlib.crc32(text.encode()):08x}"
    return [f"{marker} {number}/{len(parts)} {part}|" for number, part in enumerate(parts, 1)]


def decode(execution_id: str, lines: Iterable[str]) -> list[Report]:
    """The whole reports in a log, oldest first. Other lines and torn reports are passed over."""
    marked = re.compile(rf"{MARKER} {re.escape(execution_id)} ([0-9a-f]{{8}}) (\d+)/(\d+) (.*)\|")
    reports: list[Report] = []
    text = ""
    for match in filter(None, map(marked.search, lines)):
        checksum, number, count, part = match.groups()
        text = part if number == "1" else text + part
        if number == count and zlib.crc32(text.encode()) == int(checksum, 16):
            with contextlib.suppress(ValidationError):  # a kind that a later runner added
                reports.append(_REPORT.validate_json(text))
    return reports
