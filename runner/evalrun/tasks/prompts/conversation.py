"""Turning messages into what a given model is sent: messages, templated text or plain text."""

from collections.abc import Sequence
from itertools import pairwise

from evalrun.core.errors import InvalidInput
from evalrun.core.images import images_in
from evalrun.core.requests import GenerationRequest, Message
from evalrun.core.warnings import warn
from evalrun.models.pinning import PinnedModel
from evalrun.tasks.prompts import thinking
from evalrun.tasks.prompts import tools as tool_prompts
from evalrun_api.evaluator import Prompt
from evalrun_api.model import Generation

_SPEAKERS = {"user": "User: ", "assistant": "Assistant: ", "tool": "Tool: "}


def turn(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def transcript(history: list[Message]) -> str:
    return "\n\n".join(_SPEAKERS.get(message["role"], "") + message["content"] for message in history)


def as_text(model: PinnedModel, messages: list[Message], prompt: Prompt | None = None) -> str:
    """By default, without a template, an answer follows a space, and all else a blank line."""
    if model.template:
        return model.template.render(messages)
    pieces = (_between(before, after, prompt) + after["content"] for before, after in pairwise(messages))
    return str(messages[0]["content"]) + "".join(pieces)


def _between(before: Message, after: Message, prompt: Prompt | None) -> str:
    if after["role"] == "assistant":
        return prompt.few_shot.answer_separator if prompt and prompt.few_shot else " "
    return prompt.system_separator if prompt and before["role"] == "system" else "\n\n"


def generation_request(
    model: PinnedModel,
    messages: list[Message],
    settings: Generation,
    sample: int = 0,
    prompt: Prompt | None = None,
    tools: Sequence[Message] = (),
    *,
    may_think: bool = False,
) -> GenerationRequest:
    """With `tools`, in OpenAI's form, every engine gives the reply's calls apart from its text.

    With `may_think`, from `thinking.gets_budget`, a model that thinks gets the default budget.
    """
    images = images_in(messages)
    if tools or images:
        check_chat_features(model)
    asked: str | list[Message] = messages
    is_rendered = not model.sends_messages and not ((tools or images) and model.engine_description.is_remote)
    if is_rendered:
        asked = _with_tools(model, messages, tools, prompt) if tools else as_text(model, messages, prompt)
    budget = settings.thinking_tokens or thinking.DEFAULT_BUDGET * (may_think and model.thinks)
    decoding = thinking.decoding_version(model, asked, settings.stop, settings.max_tokens + budget)
    if not is_rendered and settings.thinking_tokens == 0:  # a spare budget is in no key, so its refusal is
        decoding = 2
    tool_format = tool_prompts.call_format(model.template) if tools and is_rendered else ""
    return GenerationRequest(
        prompt=asked,
        max_tokens=settings.max_tokens,
        temperature=float(settings.temperature),
        top_p=float(settings.top_p),
        **settings.optional_sampling,
        stop=tuple(settings.stop),
        seed=settings.seed,
        sample=sample,
        templated=model.template is not None,
        thinking_tokens=budget,
        spare_thinking_tokens=thinking.DEFAULT_BUDGET * (may_think and not is_rendered and not budget),
        decoding=3 if tool_prompts.were_read_otherwise(tool_format) else decoding,
        tools=tuple(tools),
        tool_format=tool_format,
        tool_parser=model.tool_parser if tools else "",
        images=images if is_rendered else (),
    )


def _with_tools(
    model: PinnedModel, messages: list[Message], tools: Sequence[Message], prompt: Prompt | None
) -> str:
    if model.template and tool_prompts.are_shown(model.template):
        return tool_prompts.render(model.template, messages, tools)
    return as_text(model, tool_prompts.in_words(messages, tools), prompt)


def check_chat_features(model: PinnedModel) -> None:
    if model.engine_description.is_remote and model.prompt_form == "plain":
        message = "An endpoint takes tools and images only with messages. Remove chatTemplate: false."
        raise InvalidInput(message, "InvalidSpec")


def check_generation(field: str, generation: Generation, model: PinnedModel) -> None:
    if model.window and generation.max_tokens >= model.window:
        raise InvalidInput(
            f"{field}.maxTokens is {generation.max_tokens}, which leaves no room for a prompt in the model's "
            f"window of {model.window} tokens. Lower maxTokens, or raise maxModelLen.",
            "InvalidSpec",
        )
    if generation.samples > 1 and generation.temperature == 0:
        warn(f"{field}.samples is {generation.samples} at temperature 0, so the samples will be alike.")
