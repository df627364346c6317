"""A row with several user turns, as in MT-Bench: each is asked after the model's own reply to the last."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from evalrun.answers import replies
from evalrun.conversations.driver import EARLIER_REPLY_CUT, Driver, DriverInputs
from evalrun.conversations.scripts import Script, ScriptDriver, ask
from evalrun.core.hashing import digest
from evalrun.core.requests import ConversationRequest, Episode, Failure, Message
from evalrun.engines.stop_texts import opens_thinking
from evalrun.models.pinning import PinnedModel
from evalrun.tasks.prompts import conversation, thinking
from evalrun.tasks.protocol import PlannedTask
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
        # Turns are rendered only as they come, so the key must cover what renders them.
        setting=digest(
            [model.template and model.template.model_dump(), model.prompt_form, model.tool_parser]
        ),
    )


def driver(task: PlannedTask, inputs: DriverInputs) -> Driver | None:
    return ScriptDriver("dialogues", partial(_script, inputs.model)) if inputs.name == DRIVER else None


def _script(model: PinnedModel, request: ConversationRequest) -> Script:
    assert isinstance(request.prompt, list)
    script, messages = json.loads(request.script), request.prompt
    generation, prompt = Generation(**script["generation"]), Prompt(**script["prompt"])
    outcomes, changes = set[replies.Outcome](), set[str]()
    for following in [*script["later"], None]:
        asked = conversation.generation_request(
            model, messages, generation, request.sample, prompt, may_think=request.spare_thinking_tokens > 0
        )
        if isinstance(outcome := (yield from ask(asked)), Failure):
            return outcome
        generated = outcome
        reply = replies.read(generated, isinstance(asked.prompt, str) and opens_thinking(asked.prompt))
        # As chat templates do, later turns see the answer without the thinking.
        said = generated.text if generated.finish == "refusal" else reply.said
        outcomes.add(reply.outcome)
        if following is not None:
            changes |= {EARLIER_REPLY_CUT} if reply.is_cut_off else set()
            # Some servers refuse an empty turn.
            own = conversation.turn("assistant", said.strip() or "...")
            messages = [*messages, own, conversation.turn("user", following)]
    # A judge grades all its replies together, so the worst ending is the whole dialogue's.
    finish = "length" if "truncated" in outcomes else generated.finish
    finish = "refusal" if "filtered" in outcomes else finish
    trajectory = [*messages, conversation.turn("assistant", said)]
    return Episode(
        said, finish, reply.thinking, changes=tuple(changes), ending="answered", trajectory=trajectory
    )
