"""The keys that every eval type has: question or messages, context, images, prediction and humanLabel."""

import re
from typing import Any

from evalrun.core.errors import InvalidRow
from evalrun.core.requests import Message
from evalrun.datasets import as_list, as_text, formats
from evalrun.evaluators.builtin.types import tool_call
from evalrun.evaluators.builtin.types.base import Cells, EvalType, Keys
from evalrun.storage import uris
from evalrun.tasks.rows.row import Ending
from evalrun_api.evaluator import Dataset, OutputColumns

NAMES = ("question", "messages", "context", "prediction", "humanLabel")
_ROLES = ("system", "developer", "user", "assistant", "tool")
_TRUTH = {
    "1": True,
    "1.0": True,
    "true": True,
    "yes": True,
    "0": False,
    "0.0": False,
    "false": False,
    "no": False,
}
_ENDINGS: dict[str, Ending] = {
    **dict.fromkeys(("stop", "end_turn", "stop_sequence", "tool_use", "tool_calls", "function_call"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("refusal", "content_filter"), "refusal"),
}
_FLAGS: dict[str, Ending] = {"filtered": "refusal", "truncated": "length"}
_GENERATED = OutputColumns.model_fields["generated"].default
_TABLE_FILE = re.compile(r"\.(csv|tsv|tab|xlsx|xlsm)\b", re.IGNORECASE)


def question(cells: Cells, needed: bool, has_tools: bool = False) -> Keys:
    """The last message is the question, and those before it are its history."""
    mapped = cells.evaluator.dataset.keys
    if "messages" in mapped or (
        "question" not in mapped and not cells.get("question") and cells.get("messages")
    ):
        return _conversation(_messages(cells.need("messages"), has_tools))
    if has_tools and _are_messages(cells.get("question")):
        return _conversation(_messages(cells.need("question"), has_tools))
    turns = cells.get("question")
    if isinstance(turns, list) and turns and all(isinstance(each, str) and each.strip() for each in turns):
        return _conversation([{"role": "user", "content": each} for each in turns])  # as in MT-Bench
    return {
        "question": cells.text("question", "empty_question") if needed else as_text(cells.get("question"))
    }


def _conversation(messages: list[Message]) -> Keys:
    """After a tool's result the model goes on without a new question."""
    *history, last = messages
    if last["role"] == "tool":
        return {"question": "", "history": messages}
    return {"question": last["content"], "history": history}


def _are_messages(value: Any) -> bool:
    first = next(iter(as_list(value) or []), None)
    return _are_messages(first) if isinstance(first, list) else isinstance(first, dict) and "role" in first


def context(cells: Cells) -> str:
    value = cells.get("context")
    items = as_list(value)
    if items is None or (isinstance(value, str) and not all(isinstance(item, str) for item in items)):
        items = [value]
    return "\n".join(text for text in map(as_text, items) if text.strip())


def recorded(
    cells: Cells, eval_type: EvalType, keys: Keys, place: str
) -> tuple[list[str], list[Ending] | None]:
    """The replies, and how they ended unless all simply stopped."""
    value = cells.need("prediction")
    if _spells_samples(value, keys, cells.evaluator.dataset, place):
        value = as_list(value)
    if not isinstance(value, list) or eval_type.is_one_reply(value):
        value = [value]
    samples = value or [None]
    endings = _as_flagged(cells, len(samples)) or list(map(_ending, samples))
    replies = [eval_type.reply(cells, keys, sample) for sample in samples]
    return replies, endings if set(endings) != {"stop"} else None


def _ending(reply: Any) -> Ending:
    """A whole message says why it ended."""
    reason = reply.get("stop_reason") or reply.get("finish_reason") if isinstance(reply, dict) else None
    if reason and str(reason) not in _ENDINGS:
        raise InvalidRow(
            "unknown_ending", f"the recorded reply ended with {reason!r:.80}, which is not known"
        )
    return _ENDINGS[reason] if reason else "stop"


def _as_flagged(cells: Cells, count: int) -> list[Ending]:
    """For a samples.jsonl that is scored again, from the flags that it got the first time."""
    column = str(cells.evaluator.dataset.keys["prediction"])
    if not column.startswith(_GENERATED):
        return []
    flags = as_list(cells.columns.get("eval_flags" + column.removeprefix(_GENERATED))) or []
    endings = [ending for flag, ending in _FLAGS.items() if flag in flags]
    if endings and count > 1:
        message = "some of its replies were stopped, and the file does not say which; run the model again"
        raise InvalidRow("unknown_ending", message)
    return endings[:1]


def human_label(cells: Cells) -> bool | None:
    text = as_text(cells.need("humanLabel")).strip().lower()
    if text and text not in _TRUTH:
        raise InvalidRow(
            "invalid_human_label", f"humanLabel must be 1, 0, true, false, yes or no, not {text!r:.40}"
        )
    return _TRUTH.get(text)


def _spells_samples(value: Any, keys: Keys, dataset: Dataset, place: str) -> bool:
    """A table's cell cannot hold a list, only its text. But where the gold is a list, so is a right reply."""
    if not isinstance(value, str) or not value.startswith("["):
        return False
    file_format = formats.format_of(uris.shown(dataset.predictions or "")) or dataset.format
    if not (file_format in formats.TABLES if file_format else _TABLE_FILE.search(place)):
        return False
    items = as_list(value)
    golds = keys.get("targets") or [keys.get("target")]
    return bool(items) and all(isinstance(item, str) for item in items or []) and not any(map(as_list, golds))


def _messages(value: Any, has_tools: bool = False) -> list[Message]:
    messages = as_list(value) or []
    if has_tools:
        messages = tool_call.conversation(messages)
    for message in messages:
        if not isinstance(message, dict) or message.get("role") not in _ROLES or "content" not in message:
            problem = f"each message needs content and a role ({', '.join(_ROLES)}), unlike {message!r:.80}"
            raise InvalidRow("invalid_messages", problem)
    if not messages or messages[-1]["role"] not in ("user", "tool" if has_tools else "user"):
        raise InvalidRow("invalid_messages", "messages must be a list that ends with a user's turn")
    filled = ({name: part for name, part in message.items() if part is not None} for message in messages)
    return [message | {"content": as_text(message.get("content"))} for message in filled]
