"""An endpoint's thinking: kept from stop texts and from the answer, and given a budget that fits."""

import re
from dataclasses import replace

from evalrun.core.reasoning import split_thinking
from evalrun.core.requests import Generated, GenerationRequest
from evalrun.engines.stop_texts import answer_start, cut_at_stop


def is_marked(text: str) -> bool:
    """Whether the text has a marker of thinking, opening or closing."""
    thought = split_thinking(text)
    return thought.unfinished or thought.answer != text


def is_closed(text: str) -> bool:
    return is_marked(text) and not split_thinking(text).unfinished


def was_opened_before(text: str) -> bool:
    """Whether the text closes a thought that it did not open, as after a chat template that opens one."""
    first_line = split_thinking(text).thinking.partition("\n")[0]
    return bool(first_line) and text.lstrip().startswith(first_line)


def may_be_stopped_early(reply: Generated) -> bool:
    """Whether a server's stop text may have ended a thought, or the blank line before one."""
    return is_marked(reply.text) or (reply.finish == "stop" and answer_start(reply.text, False) is None)


def all_thought(reply: Generated) -> Generated:
    return replace(reply, text="", reasoning=reply.text)


def cut(reply: Generated, stops: tuple[str, ...], thinking_open: bool) -> Generated:
    # What follows thinking in a field of its own starts with the blank line after the closing tag.
    text = cut_at_stop(reply.text.lstrip() if reply.reasoning else reply.text, stops, thinking_open)
    if text is None or reply.finish == "refusal":
        return reply
    # A stop text ends the words, but does not make whole a call that was cut off.
    return replace(reply, text=text, finish=reply.finish if reply.tool_calls else "stop")


_STATED_LIMIT = re.compile(
    r"(?:context length (?:is|of)|max_total_tokens=|max_model_len=|at most|equal to|<=|\d >|\[1,)"
    r" ?[`(]?(\d{1,9})"
)
_CHARACTERS_A_TOKEN = 5
_GROWTH = 1.25


def shrunk(request: GenerationRequest, refusal: str) -> GenerationRequest:
    """The next size to try. A refusal costs no tokens, so the steps are small where a limit is stated.

    The prompt's size is not read from the refusal, since vLLM stops counting at the first token too many.
    """
    stated = _STATED_LIMIT.search(refusal)
    if not stated:
        limit = request.max_tokens + request.thinking_tokens // 2
    elif (window := int(stated[1])) < request.output_limit:
        limit = window
    else:
        prompt = max(len(str(request.prompt)) // _CHARACTERS_A_TOKEN, window - request.output_limit)
        limit = window - int(_GROWTH * prompt) - 16
    return replace(request, thinking_tokens=max(0, limit - request.max_tokens))
