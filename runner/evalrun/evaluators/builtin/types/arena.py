"""arena: a model's response to a question, or a recorded battle between two models."""

from evalrun.answers import replies
from evalrun.core.errors import InvalidRow
from evalrun.core.requests import Generated
from evalrun.datasets import as_text
from evalrun.evaluators.builtin.types import arena_runs, arena_winners
from evalrun.evaluators.builtin.types.base import Cells, EvalType, Keys
from evalrun.evaluators.builtin.types.freeform import FREEFORM

_LONGEST_NAME = 253
_RESPONSE_KEYS = ("model", "response")
_BATTLE_KEYS = ("modelA", "modelB", "winner", "swappedWinner")


def _read(cells: Cells) -> Keys:
    settings = cells.evaluator.arena_settings
    if settings.collect:
        return {}
    if settings.entrants:
        return _entry(cells)
    return _battle(cells) if _is_battle(cells) else _response(cells)


def _is_battle(cells: Cells) -> bool:
    """A row tells by its columns, so that one dataset may hold responses and votes."""
    if as_text(cells.get("modelA")).strip():
        return True
    is_meant = cells.get("winner") is not None or any(
        key in cells.evaluator.dataset.keys for key in _BATTLE_KEYS
    )
    return is_meant and not as_text(cells.get("model")).strip()


def _model(cells: Cells, key: str) -> str:
    name = cells.text(key, "invalid_model").strip()
    if len(name) > _LONGEST_NAME or not name.isprintable():
        raise InvalidRow(
            "invalid_model", f"{key} must be a name of one line and at most {_LONGEST_NAME} characters"
        )
    return name


def _battle(cells: Cells) -> Keys:
    first, second = (_model(cells, key) for key in ("modelA", "modelB"))
    if first == second:
        raise InvalidRow("same_model", f"{first!r:.80} is both modelA and modelB")
    orders = ["winner", "swappedWinner"] if as_text(cells.get("swappedWinner")).strip() else ["winner"]
    shares = [arena_winners.read(as_text(cells.need(key)), key) for key in orders]
    return {"modelA": first, "modelB": second, "shares": shares}


def _response(cells: Cells) -> Keys:
    model = _model(cells, "model")
    text = as_text(cells.need("prediction" if "prediction" in cells.evaluator.dataset.keys else "response"))
    reply = replies.read(Generated(text), answer_pattern=cells.evaluator.answer_pattern)
    return {"model": model, "response": reply.answer.strip(), "truncated": reply.is_cut_off}


def _entry(cells: Cells) -> Keys:
    entry = cells.columns[arena_runs.COLUMN]
    if entry["error"]:
        raise InvalidRow(entry["error"], f"the run of {entry['model']} has no response to this question")
    # An earlier release kept the answer of a reply that was cut off.
    is_void = entry["truncated"] and not cells.evaluator.grade_truncated
    return {
        "model": entry["model"],
        "response": "" if is_void else as_text(entry["response"]).strip(),
        "filtered": entry["filtered"],
        "truncated": entry["truncated"],
    }


ARENA = EvalType(
    name="arena",
    keys=(*_RESPONSE_KEYS, *_BATTLE_KEYS),
    read=_read,
    default_metric=lambda evaluator, keys: "answered" if evaluator.arena_settings.collect else "elo",
    template=FREEFORM.template,
    records=arena_runs.records,
)
