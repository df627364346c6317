"""Planning an evaluator of our own types: its rows, and their requests for all its metrics."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from evalrun.answers import text
from evalrun.core import images
from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.core.hashing import digest
from evalrun.core.requests import Request
from evalrun.evaluators.builtin import request_kinds
from evalrun.evaluators.builtin.data_analysis.prompter import EpisodePrompter, Tables
from evalrun.evaluators.builtin.metrics import MetricSet, custom, sampling, with_sampling
from evalrun.evaluators.builtin.metrics.base import Metric
from evalrun.evaluators.builtin.metrics.letters import has_letters
from evalrun.evaluators.builtin.prompter import ASKED_IN_TURN, CHOICES_ADDED, NOTES, THOUGHT_CLOSED, Prompter
from evalrun.evaluators.builtin.request_kinds import CHOICE_LETTERS
from evalrun.evaluators.builtin.row_data import ColumnHashes, RowData
from evalrun.evaluators.builtin.rows.examples import Examples
from evalrun.evaluators.builtin.rows.reader import RowReader
from evalrun.evaluators.builtin.types import EVAL_TYPES
from evalrun.models.pinning import PinnedModel
from evalrun.tasks.prompts import vision
from evalrun.tasks.prompts.conversation import check_generation
from evalrun.tasks.protocol import (
    LikelihoodUse,
    MetricInfo,
    Outline,
    PlanInputs,
    Planning,
    check_metric,
    with_requests,
)
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Evaluator
from evalrun_api.gate import Gate

_OWN_EXAMPLE = "own_example_left_out"
_JUDGED_BLIND, _IMAGE_UNREAD = "judged_without_images", "image_unread"
_NOTES = NOTES | {
    _OWN_EXAMPLE: "a few-shot example is the row itself, so the next one, if there is one, takes its place",
    _JUDGED_BLIND: "the judge is shown the texts, but not the images",
    _IMAGE_UNREAD: "an image cannot be read. The recorded reply is scored, and the viewer shows no image",
}


def plan(evaluator: Evaluator, inputs: PlanInputs) -> Planning:
    kind, reader = EVAL_TYPES[evaluator.eval_type], RowReader(inputs.storage, evaluator, inputs.folder)
    first, rows = _first_good(reader.rows())
    names = evaluator.metrics or [kind.default_metric(evaluator, first.keys), *kind.further_metrics]
    chosen = MetricSet(evaluator, names)
    _check_evaluator(evaluator, chosen.all, inputs.model)
    own = [metric.grader.name for metric in chosen.all if metric.grader and chosen.is_custom(metric)]
    prompts, joint = _Prompts(evaluator, chosen.all, inputs), chosen.new_joint()
    columns = ColumnHashes(custom.columns_named(evaluator, own) if evaluator.is_recorded else None)
    sample_counts = set[int]()

    def requests(row: Row) -> dict[str, list[Request]]:
        for metric in chosen.all:
            metric.check_row(row, evaluator)
        asked = prompts.requests(row)
        if joint:
            joint.observe(row)
        if own:
            columns.add(row)
        sample_counts.add(sampling.sample_count(row, evaluator))
        return asked

    def check_gate(gate: Gate, place: str) -> None:
        if joint:
            joint.check_gate(gate)
            return
        check_metric(outline.metrics, gate, place)
        if gate.group and not (evaluator.group_by or kind.breakdowns):
            raise InvalidInput(f"{place}.group needs groupBy in {gate.evaluator}.", "InvalidSpec")

    yield from with_requests(rows, requests)
    final = MetricSet(evaluator, with_sampling(evaluator, names, min(sample_counts, default=1)))
    outline = prompts.outline(final.described, reader.images.unread)
    judged = [metric.name for metric in chosen.all if metric.grader and metric.grader.judge_task]
    try:
        judged += names if joint and joint.check() else []
    except InvalidInput as refusal:
        return replace(outline, refusal=refusal)
    data = RowData(
        tables=outline.files_hash and digest(outline.files_hash),
        columns=columns.named(),
        recorded_samples=max(sample_counts, default=1) if evaluator.is_recorded else 1,
    )
    return replace(
        outline,
        state=data.model_dump_json(),
        likelihoods=likelihoods(chosen.all),
        judged_metrics=judged,
        runs_code=evaluator.eval_type == "code",
        check_gate=check_gate,
    )


def _first_good(rows: Iterator[Row]) -> tuple[Row, Iterable[Row]]:
    """A good row from near the start, and all the rows."""
    head: list[Row] = []
    for row in rows:
        head.append(row)
        if not row.error or len(head) == 1000:
            break
    return head[-1] if head else Row("", {}), chain(head, rows)


class _Prompts:
    """Counts what had to be changed in them."""

    def __init__(self, evaluator: Evaluator, metrics: Sequence[Metric], inputs: PlanInputs) -> None:
        self._evaluator, self._notes = evaluator, Counter[str]()
        self._examples = Examples(inputs.storage, evaluator, inputs.folder)
        self._tables = Tables(inputs.storage, evaluator, inputs.folder)
        self._metrics, self._inputs = metrics, inputs
        self._prompters = {False: self._made(inputs.model)}
        """By whether the prompt has images."""

    def _made(self, model: PinnedModel) -> dict[str, Prompter]:
        evaluator, metrics = self._evaluator, self._metrics
        kinds = (
            {}
            if evaluator.is_recorded
            else {metric.request_kind.name: metric.request_kind for metric in metrics}
        )
        lettered = {
            CHOICE_LETTERS.name,
            *(m.request_kind.name for m in metrics if m.check_row is has_letters),
        }
        return {
            name: EpisodePrompter(evaluator, model, self._examples, self._tables)
            if evaluator.runs_episodes
            else Prompter(evaluator, model, self._examples, kind, name in lettered)
            for name, kind in kinds.items()
        }

    def requests(self, row: Row) -> dict[str, list[Request]]:
        prompters = self._prompters_of(row)
        requests = {name: prompter.requests(row) for name, prompter in prompters.items()}
        self._notes.update({note for prompter in prompters.values() for note in prompter.notes})
        if row.keys.get("images"):
            is_judged = (
                any(each.grader and each.grader.judge_task for each in self._metrics)
                or "response" in row.keys
            )
            self._notes.update([images.NOTE, *[_JUDGED_BLIND] * is_judged])
        if requests and self._examples.include(row):
            self._notes[_OWN_EXAMPLE] += 1
        return requests

    def _prompters_of(self, row: Row) -> dict[str, Prompter]:
        shown = [row, *self._examples.before(row)]
        has_images = not self._evaluator.is_recorded and any(each.keys.get("images") for each in shown)
        if has_images not in self._prompters:
            _check_images(self._evaluator, self._metrics, self._inputs.model)
            self._prompters[True] = self._made(vision.seeing(self._inputs.storage, self._inputs.model))
        return self._prompters[has_images]

    def outline(self, metrics: Sequence[MetricInfo], unread_images: int) -> Outline:
        notes = self._notes + Counter({_IMAGE_UNREAD: unread_images})
        prompt = self._evaluator.prompt.model_dump(exclude={"few_shot": {"uri"}}, exclude_defaults=True)
        # Earlier releases made none of these changes, so a comparison with their results must warn.
        additions = [
            note for note in (CHOICES_ADDED, THOUGHT_CLOSED, ASKED_IN_TURN, _OWN_EXAMPLE) if notes[note]
        ]
        return Outline(
            metrics,
            prompt_hash=digest([prompt, self._examples.ids, *additions]),
            files_hash="".join(self._tables.hashes.values()),
            notes=dict(notes),
            warnings=[
                f"in {notes[note]} rows {_NOTES[note]}." for note in sorted(_NOTES.keys() & notes.keys())
            ],
            most_images=max((each.most_images for each in self._prompters.get(True, {}).values()), default=0),
        )


# Mistakes in an evaluator that its schema cannot see.
def _check_evaluator(evaluator: Evaluator, metrics: Sequence[Metric], model: PinnedModel) -> None:
    by_likelihood = likelihoods(metrics)
    if by_likelihood and evaluator.is_recorded:
        raise by_likelihood[0].unavailable("a prediction column holds only text")
    if len(by_likelihood) < len(metrics) and not evaluator.is_recorded:
        check_generation("generation", evaluator.generation, model)
    if evaluator.eval_type == "key1_text_score" and evaluator.prompt.model_dump(exclude_defaults=True):
        raise InvalidInput("key1_text_score scores each text as it is. Remove prompt.", "InvalidSpec")
    if evaluator.answer_pattern and evaluator.eval_type == "tool_call":
        raise InvalidInput("tool_call scores the calls, not the text. Remove answerPattern.", "InvalidSpec")
    if evaluator.answer_pattern:
        try:
            text.check_pattern(evaluator.answer_pattern)
        except InvalidRow as error:
            raise InvalidInput(f"answerPattern: {error.message}.", "InvalidSpec") from error


def _check_images(evaluator: Evaluator, metrics: Sequence[Metric], model: PinnedModel) -> None:
    if evaluator.runs_episodes:
        raise InvalidInput(f"An agent cannot be shown images. {vision.WITHOUT_IMAGES}", "ImagesUnavailable")
    if model.engine_description.is_remote and (uses := likelihoods(metrics)):
        raise uses[0].unavailable("an endpoint gives none for a prompt with images")


def likelihoods(metrics: Sequence[Metric]) -> list[LikelihoodUse]:
    return [
        LikelihoodUse(metric.name, _instead_of(metric), metric.request_kind is request_kinds.WHOLE_TEXT)
        for metric in metrics
        if metric.request_kind is not request_kinds.GENERATE
    ]


def _instead_of(metric: Metric) -> str:
    if metric.on_replies:
        return f"Add letter_acc to metrics: {metric.name} is then read from generated replies too."
    if "key3_q_choices_a" in metric.eval_types:
        return "Use the metric letter_acc instead."
    return "No metric on generated text replaces it; run the model with the vllm or torch engine."
