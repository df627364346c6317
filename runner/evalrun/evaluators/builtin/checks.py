"""Mistakes in an evaluator that its schema cannot see."""

from collections.abc import Sequence

from evalrun.answers import text
from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.evaluators.builtin import request_kinds
from evalrun.evaluators.builtin.metrics.base import Metric
from evalrun.models.pinning import PinnedModel
from evalrun.tasks.prompts import vision
from evalrun.tasks.prompts.conversation import check_generation
from evalrun.tasks.protocol import LikelihoodUse
from evalrun_api.evaluator import Evaluator


def check_evaluator(evaluator: Evaluator, metrics: Sequence[Metric], model: PinnedModel) -> None:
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


def check_images(evaluator: Evaluator, metrics: Sequence[Metric], model: PinnedModel) -> None:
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
