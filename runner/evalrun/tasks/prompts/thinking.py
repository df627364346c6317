"""What changes in a request when the model thinks before it answers."""

from evalrun.core import thinking_markers
from evalrun.core.requests import Message
from evalrun.models.pinning import PinnedModel
from evalrun_api import catalog
from evalrun_api.evaluator import Evaluator
from evalrun_api.model import Generation

DEFAULT_BUDGET = 32768


def gets_budget(generation: Generation, definition: str | None = None) -> bool:
    """Our limits, a benchmark's or the default, were made for answers alone. A user's is the whole limit."""
    benchmark = catalog.benchmarks().get((definition or "").partition("/")[0])
    ours = Generation(**benchmark.evaluator.get("generation", {})) if benchmark else Generation()
    return generation.thinking_tokens is None and generation.max_tokens == ours.max_tokens


def budgeted(evaluator: Evaluator, model: PinnedModel) -> Generation:
    if model.thinks and gets_budget(evaluator.generation, evaluator.definition):
        return evaluator.generation.model_copy(update={"thinking_tokens": DEFAULT_BUDGET})
    return evaluator.generation


def before_answer(model: PinnedModel, messages: list[Message], prompt: str) -> str:
    """The prompt, continued to where an answer would stand if the model did not think."""
    left_open = thinking_markers.left_open(prompt)
    # A template may show an empty <think> in earlier turns of a model that never writes one.
    may_open = model.thinks and (model.has_thinking_switch or model.has_other_markers)
    if model.template and (may_open or left_open):
        answered, _ = model.template.around_answer(messages) or ("", "")
        if thinking_markers.ends_closed(answered) and (left_open or answered.startswith(prompt)):
            return answered
    if not left_open:
        return prompt
    # DeepSeek-R1 and those trained on its replies put each tag on a line of its own.
    return f"{prompt}\n{left_open.closing}\n\n" if prompt.endswith("\n") else prompt + left_open.closing


def decoding_version(model: PinnedModel, prompt: str | list[Message], stops: list[str], limit: int) -> int:
    """2 where version 1 may have stored another reply. See GenerationRequest.decoding."""
    if not isinstance(prompt, str):
        return 1
    if model.decodes_otherwise or (stops and _stops_moved(model, prompt, stops)):
        return 2
    may_cross = (
        model.engine_description.once_ignored_rope_switch
        and model.rope_switch
        and len(prompt.encode(errors="replace")) + limit > model.rope_switch
    )
    return 2 if may_cross else 1


def _stops_moved(model: PinnedModel, prompt: str, stops: list[str]) -> bool:
    """Version 1 applied them inside all thinking but <think>, and to white space before that."""
    if model.has_other_markers or thinking_markers.named_in(prompt) - {thinking_markers.THINK}:
        return True
    is_undecided = not thinking_markers.left_open(prompt) and not thinking_markers.ends_closed(prompt)
    return model.thinks and is_undecided and any(stop.isspace() for stop in stops)
