"""Turning messages into what a given model is sent: messages, templated text or plain text."""

from evalrun.models.pinning import PinnedModel
from evalrun.requests import GenerationRequest, Message
from evalrun_api.model import Generation

_SPEAKERS = {"user": "User: ", "assistant": "Assistant: ", "tool": "Tool: "}


def turn(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def transcript(history: list[Message]) -> str:
    return "\n\n".join(_SPEAKERS.get(message["role"], "") + message["content"] for message in history)


def as_text(model: PinnedModel, messages: list[Message]) -> str:
    """Without a template, an answer follows its prompt after a space, and all else after a blank line."""
    if model.template:
        return model.template.render(messages)
    pieces = (
        (" " if message["role"] == "assistant" else "\n\n") + message["content"] for message in messages[1:]
    )
    return str(messages[0]["content"]) + "".join(pieces)


def generation_request(
    model: PinnedModel, messages: list[Message], settings: Generation, sample: int = 0
) -> GenerationRequest:
    return GenerationRequest(
        prompt=messages if model.sends_messages else as_text(model, messages),
        max_tokens=settings.max_tokens,
        temperature=float(settings.temperature),
        top_p=float(settings.top_p),
        stop=tuple(settings.stop),
        seed=settings.seed,
        sample=sample,
        templated=model.template is not None,
    )
