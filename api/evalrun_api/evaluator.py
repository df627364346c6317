"""The part of the spec that says what is asked and how it is scored."""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from evalrun_api import catalog, harnesses
from evalrun_api.agent import Agent
from evalrun_api.arena import Arena
from evalrun_api.base import Name, Rule, Section, Text, Uri
from evalrun_api.code_execution import CodeExecution
from evalrun_api.inspect_task import Inspect
from evalrun_api.model import Generation, ImageName
from evalrun_api.suite import Overall, entry_as_written, with_suite_fields

EvalTypeName = Literal[
    "key1_text_score",
    "key2_qa",
    "key2_q_ma",
    "key3_q_choices_a",
    "key3_q_choices_as",
    "key3_q_a_rejected",
    "freeform",
    "code",
    "tool_call",
    "data_analysis",
    "arena",
    "lm_eval",
    "inspect",
]
Label = Annotated[str, Field(max_length=63, pattern=r"^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$")]
_DEFAULT_ARENA = Arena.model_construct()


class Sample(Section):
    """A seeded random subset of the rows, in proportion by group when groupBy is set."""

    count: int = Field(ge=1)
    """Rows to draw."""
    seed: int = Field(default=0, ge=0)
    """Seed of the draw."""


class Dataset(Section):
    """The rows to evaluate."""

    uri: Uri
    """A file, a prefix or a glob: s3://, gs://, az://, hf://, https:// or a path."""
    keys: dict[str, Name | list[Name]] = Field(default={}, max_length=32)
    """Key to column, where they differ. A dotted path reaches inside; a list of columns makes a list."""
    derive: dict[str, Text] = Field(default={}, max_length=32)
    """Key to a Jinja expression over the row's columns, for a key that no column holds. keys wins over it."""
    labels: Uri | None = None
    """A second file, whose columns are added to the rows with the same id."""
    predictions: Uri | None = None
    """A file of recorded replies, joined by id in the same way. keys.prediction names its column."""
    files: Uri | None = None
    """The folder of the images and tables that rows name. Default: the folder of uri."""
    limit: int | None = Field(default=None, ge=1)
    """Use only the first rows."""
    sample: Sample | None = None
    """Use a random subset."""
    format: Literal["jsonl", "json", "csv", "tsv", "parquet", "arrow", "xlsx"] | None = None
    """File format, where the name does not tell it."""
    split: Name | None = None
    """The split to read, such as test, where uri holds the files of several. all reads every one."""
    columns: list[Name] | None = Field(default=None, min_length=1, max_length=1024)
    """Column names of a table without a header."""
    encoding: Name | None = None
    """Text encoding, where it is ambiguous."""
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    """Field delimiter of a CSV file, where it is ambiguous."""
    quoted: bool | None = None
    """Whether quotes enclose the cells of a CSV or TSV file or are plain text, where it is ambiguous."""
    sheet: Name | None = None
    """Sheet of an xlsx file that has several."""
    rows_path: Name | None = None
    """Dotted path to the list of rows inside a JSON object."""
    file_column: Name | None = None
    """Adds a column of this name that tells files apart: what the glob's * matched, or the file's name."""
    label_format: Literal["index0", "index1", "letter", "text"] | None = None
    """How labels name a choice, where it is ambiguous: index from 0 or 1, letter, or the choice's text."""

    rules = (
        Rule(
            "set limit or sample, not both",
            "!has(self.limit) || !has(self.sample)",
            lambda d: d.limit is None or d.sample is None,
        ),
    )


class FewShot(Section):
    """Solved examples that precede each question."""

    uri: Uri
    """The examples, read with the dataset's keys and settings."""
    count: int = Field(ge=0, le=1000)
    """How many of the first rows to show."""
    match_on: Name | None = None
    """A column: each row sees only examples that share its value."""
    answer_template: Text | None = None
    """Jinja for an example's answer. Default: its gold answer."""
    answer_separator: str = Field(default=" ", max_length=64)
    """Between an example's prompt and its answer, without a chat template."""


class Prompt(Section):
    """How a row becomes a prompt."""

    template: Text | None = None
    """Sandboxed Jinja over the keys and the row's columns."""
    system: Text | None = None
    """System message; Jinja like template. Without a chat template it is the prompt's first paragraph."""
    system_separator: str = Field(default="\n\n", max_length=64)
    """Between the system message and the rest, without a chat template."""
    choice_delimiter: str = Field(default=" ", max_length=64)
    """Between the prompt and each choice or answer whose likelihood is scored. Solved examples have their
    own, in fewShot.answerSeparator."""
    few_shot: FewShot | None = None
    """Solved examples."""


class OutputColumns(Section):
    """Names of the columns that samples.jsonl adds to each row."""

    score: Name = "eval_score"
    """The first metric's score."""
    pred: Name = "eval_pred"
    """The answer that was read."""
    valid: Name = "eval_valid"
    """Whether the row was scored."""
    error: Name = "eval_error"
    """The error code, or empty."""
    generated: Name = "generated_ans"
    """The generated text."""
    suffix: str = Field(default="", max_length=32)
    """Appended to the name of every added column, as when an earlier samples.jsonl is scored again."""


class Evaluator(Section):
    """One dataset, asked and scored in one way."""

    label: Label
    """Names the evaluator in results, status and Prometheus. Default: the benchmark's or task's name."""
    benchmark: str = Field(default="", max_length=63)
    """A name from `evalrun benchmarks`. It supplies every other field, and a field that is set here wins."""
    lm_eval: harnesses.LmEval | None = None
    """A task, group or tag of lm-evaluation-harness. It supplies the rows, the prompts and the metrics."""
    inspect: Inspect | None = None
    """A task of Inspect. It supplies the rows, the solver, the scorer and the metrics."""
    suite: Uri | None = None
    """A built-in suite such as open-llm-2, or a suite file as any URI. It stands for its evaluators, and
    adds one overall score. dataset.limit, dataset.sample, generation and mirror apply to them all."""
    overall: Overall | None = None
    """Makes the evaluator part of a suite's overall score."""
    mirror: Uri | None = None
    """Where `evalrun mirror` copied the benchmark's data to, for a cluster that cannot reach the hub."""
    definition: Name | None = None
    """The benchmark and version that the fields came from. evalrun sets it."""
    eval_type: EvalTypeName
    """The shape of a row."""
    metrics: list[Name] = Field(default=[], max_length=16)
    """Metric names, or package.module:function for a team's own. Default: the type's first."""
    dataset: Dataset
    """The rows."""
    prompt: Prompt = Field(default_factory=Prompt)
    """How a row becomes a prompt."""
    generation: Generation = Field(default_factory=Generation)
    """How text is generated."""
    classes: list[Name] | None = Field(default=None, min_length=2, max_length=1000)
    """Fixed choices for all rows, as in classification. BinaryF1Score takes the second as positive."""
    answer_pattern: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    """Regular expression whose last match (its first group, if any) is a reply's answer."""
    grade_truncated: bool = False
    """Grade a reply that was cut off within its answer as it stands, as where maxTokens is short on purpose.
    By default it earns nothing."""
    use_semantic_judge: bool = False
    """Make semantic_judge the default metric of key2_qa."""
    rubric: Text | None = None
    """What rubric_judge grades by, for rows without a rubric of their own."""
    code_execution: CodeExecution = Field(default_factory=CodeExecution)
    """Where and within what limits model-written code runs."""
    agent: Agent | None = None
    """How a model works on a table, for data_analysis."""
    arena: Arena | None = None
    """Who meets whom in an arena, and how ratings are shown."""
    group_by: Name | None = None
    """A column: scores are also given for each of its values."""
    cluster_by: Name | None = None
    """A column whose equal values mark rows that are not independent. Intervals count each cluster once."""
    weight: float = Field(default=1, ge=0)
    """The evaluator's part in the overall score of a fleet's leaderboard."""
    max_invalid: float = Field(default=0.02, ge=0, le=1)
    """Share of invalid rows above which the run fails."""
    output_columns: OutputColumns = Field(default_factory=OutputColumns)
    """Other names for the columns that are added to the samples."""

    rules = (
        Rule(
            "mirror works only with benchmark, lmEval or suite",
            "!has(self.mirror) || self.benchmark != '' || has(self.lmEval) || has(self.suite)",
            lambda e: e.mirror is None or e.lm_eval is not None or e.suite is not None,
        ),
        Rule(
            "lmEval supplies evalType and dataset.uri, so it goes with neither of them, nor with benchmark",
            "has(self.lmEval) ? self.benchmark == '' && self.?evalType.orValue('lm_eval') == 'lm_eval'"
            " && self.?dataset.?uri.orValue('lm-eval://').startsWith('lm-eval://')"
            " : self.?evalType.orValue('') != 'lm_eval'",
            lambda e: (
                e.eval_type == "lm_eval" and e.dataset.uri.startswith(harnesses.LM_EVAL.scheme)
                if e.lm_eval
                else e.eval_type != "lm_eval"
            ),
        ),
        Rule(
            "inspect supplies evalType and dataset.uri, so it goes with neither of them, nor with benchmark,"
            " lmEval or suite",
            "has(self.inspect) ? self.benchmark == '' && !has(self.lmEval) && !has(self.suite)"
            " && self.?evalType.orValue('inspect') == 'inspect'"
            " && self.?dataset.?uri.orValue('inspect://').startsWith('inspect://')"
            " : self.?evalType.orValue('') != 'inspect'",
            lambda e: (
                e.eval_type == "inspect" and e.dataset.uri.startswith("inspect://") and not e.suite
                if e.inspect
                else e.eval_type != "inspect"
            ),
        ),
        Rule(
            "useSemanticJudge works only with evalType key2_qa",
            "!self.useSemanticJudge || self.?evalType.orValue('key2_qa') == 'key2_qa'",
            lambda e: not e.use_semantic_judge or e.eval_type == "key2_qa",
        ),
        Rule(
            "classes works only with evalType key3_q_choices_a or key3_q_choices_as",
            "!has(self.classes) || self.?evalType.orValue('key3_q_choices_a').startsWith('key3_q_choices_a')",
            lambda e: e.classes is None or e.eval_type.startswith("key3_q_choices_a"),
        ),
        Rule(
            "agent works only with evalType data_analysis",
            "!has(self.agent) || self.?evalType.orValue('data_analysis') == 'data_analysis'",
            lambda e: e.agent is None or e.eval_type == "data_analysis",
        ),
        Rule(
            "arena works only with evalType arena",
            "!has(self.arena) || self.?evalType.orValue('') == 'arena'",
            lambda e: e.arena is None or e.eval_type == "arena",
        ),
        Rule(
            "an arena has the one metric elo, one sample for each row, and no groupBy",
            "self.?evalType.orValue('') != 'arena'"
            " || (!has(self.groupBy) && self.?generation.?samples.orValue(1) == 1"
            " && (!has(self.metrics) || self.metrics.all(m, m == 'elo')))",
            lambda e: (
                e.eval_type != "arena"
                or (not e.group_by and e.generation.samples == 1 and set(e.metrics) <= {"elo"})
            ),
        ),
    )

    @model_validator(mode="before")
    @classmethod
    def _from_the_catalog(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = with_suite_fields(given)
        return catalog.expanded(given) if given.get("benchmark") else harnesses.completed(given)

    @model_serializer(mode="wrap")
    def _dumped(self, handler: SerializerFunctionWrapHandler) -> Any:
        fields = handler(self)
        return entry_as_written(fields, self.dataset, self.generation) if self.suite else fields

    @property
    def arena_settings(self) -> Arena:
        return self.arena or _DEFAULT_ARENA

    @property
    def is_recorded(self) -> bool:
        """Whether a column holds the model's output, so that no model is called."""
        is_rating = self.eval_type == "arena" and not self.arena_settings.collect
        return is_rating or "prediction" in self.dataset.keys

    @property
    def runs_episodes(self) -> bool:
        return self.eval_type == "data_analysis" and not self.is_recorded

    def least_image(self, stage: str) -> ImageName:
        """The slim image lacks an agent's libraries, and Inspect, which a suite's file may name too."""
        needs_more = (stage == "infer" and self.runs_episodes) or self.inspect or "/" in (self.suite or "")
        return "cpu" if needs_more else "slim"
