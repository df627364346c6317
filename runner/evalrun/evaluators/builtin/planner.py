"""A row's requests for all of an evaluator's metrics, and what had to be changed in its prompts."""

from collections import Counter
from collections.abc import Sequence

from evalrun.core import images
from evalrun.core.hashing import digest
from evalrun.core.requests import Request
from evalrun.core.warnings import warn
from evalrun.evaluators.builtin import checks
from evalrun.evaluators.builtin.data_analysis.prompter import EpisodePrompter, Tables
from evalrun.evaluators.builtin.metrics.base import Metric
from evalrun.evaluators.builtin.metrics.letters import has_letters
from evalrun.evaluators.builtin.prompter import ASKED_IN_TURN, CHOICES_ADDED, NOTES, THOUGHT_CLOSED, Prompter
from evalrun.evaluators.builtin.request_kinds import CHOICE_LETTERS
from evalrun.evaluators.builtin.rows.examples import Examples
from evalrun.models.pinning import PinnedModel
from evalrun.tasks.prompts import vision
from evalrun.tasks.protocol import PlanInputs, Requirements
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Evaluator

_OWN_EXAMPLE = "own_example_left_out"
_JUDGED_BLIND, _IMAGE_UNREAD = "judged_without_images", "image_unread"
_NOTES = NOTES | {
    _OWN_EXAMPLE: "a few-shot example is the row itself, so the next one, if there is one, takes its place",
    _JUDGED_BLIND: "the judge is shown the texts, but not the images",
    _IMAGE_UNREAD: "an image cannot be read. The recorded reply is scored, and the viewer shows no image",
}


class Prompting:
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
            checks.check_images(self._evaluator, self._metrics, self._inputs.model)
            self._prompters[True] = self._made(vision.seeing(self._inputs.storage, self._inputs.model))
        return self._prompters[has_images]

    def finish(self, unread_images: int = 0) -> Requirements:
        notes = self._notes + Counter({_IMAGE_UNREAD: unread_images})
        for note in sorted(_NOTES.keys() & notes.keys()):
            warn(f"in {notes[note]} rows {_NOTES[note]}.")
        prompt = self._evaluator.prompt.model_dump(exclude={"few_shot": {"uri"}}, exclude_defaults=True)
        # Earlier releases made none of these changes, so a comparison with their results must warn.
        additions = [
            note for note in (CHOICES_ADDED, THOUGHT_CLOSED, ASKED_IN_TURN, _OWN_EXAMPLE) if notes[note]
        ]
        return Requirements(
            prompt_hash=digest([prompt, self._examples.ids, *additions]),
            files_hash="".join(self._tables.hashes.values()),
            notes=dict(notes),
            most_images=max((each.most_images for each in self._prompters.get(True, {}).values()), default=0),
        )
