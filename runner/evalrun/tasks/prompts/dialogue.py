"""The request for a row with several user turns. agent/dialogue.py asks them in turn."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from evalrun.core.hashing import digest
from evalrun.core.requests import ConversationRequest, Episode, Message
from evalrun.models.pinning import PinnedModel
from evalrun.tasks.prompts import conversation, thinking
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Prompt
from evalrun_api.model import Generation

DRIVER = "dialogue/1"
"""Part of a key. Raise the number when the model would be asked otherwise."""


def user_turns(row: Row) -> tuple[list[Message], list[str]]:
    """The history up to its last reply, and the user's turns since then. The question is the last."""
    history = row.keys.get("history", [])
    start = max((at + 1 for at, each in enumerate(history) if each["role"] != "user"), default=0)
    return history[:start], [*(each["content"] for each in history[start:]), row.keys.get("question", "")]


def as_held(row: Row, episode: Episode) -> Row:
    """The row with the model's own replies between the user's turns, for a judge."""
    history, turns = user_turns(row)
    said = episode.trajectory[1 - 2 * len(turns) : -1 : 2]
    pairs = ([conversation.turn("user", text), reply] for text, reply in zip(turns, said, strict=False))
    return replace(row, keys=row.keys | {"history": [*history, *chain.from_iterable(pairs)]})


def request(
    model: PinnedModel,
    messages: list[Message],
    later: Sequence[str],
    settings: Generation,
    sample: int,
    prompt: Prompt,
    may_think: bool,
) -> ConversationRequest:
    """`messages` end with the first user turn."""
    conversation.generation_request(model, messages, settings, sample, prompt)  # the template may refuse it
    examples = prompt.few_shot and {
        "uri": "-",
        "count": 0,
        "answerSeparator": prompt.few_shot.answer_separator,
    }
    script = {
        "later": list(later),
        "generation": settings.model_dump(exclude_defaults=True),
        "prompt": {"systemSeparator": prompt.system_separator, "fewShot": examples},
    }
    return ConversationRequest(
        messages,
        settings.max_tokens,
        sample=sample,
        thinking_tokens=settings.thinking_tokens or 0,
        spare_thinking_tokens=thinking.DEFAULT_BUDGET * may_think,
        driver=DRIVER,
        script=json.dumps(script, sort_keys=True),
        setting=setting_of(model),
    )


def setting_of(model: PinnedModel, *others: object) -> str:
    """Turns are rendered only as they come, so a conversation's key must cover what renders them."""
    return digest(
        [model.template and model.template.model_dump(), model.prompt_form, model.tool_parser, *others]
    )
