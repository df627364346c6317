"""arena: a model's response to a question, or a recorded battle between two models."""

from collections.abc import Iterator

from evalrun.answers import replies
from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.core.requests import Generated
from evalrun.datasets import DatasetRecord, as_text
from evalrun.evaluators.builtin.types import arena_winners
from evalrun.evaluators.builtin.types.base import Cells, EvalType, Keys
from evalrun.evaluators.builtin.types.freeform import FREEFORM
from evalrun.results import reader
from evalrun.storage import Storage, uris
from evalrun_api.arena import Entrant
from evalrun_api.evaluator import Evaluator

_LONGEST_NAME = 253
_RESPONSE_KEYS = ("model", "response")
_BATTLE_KEYS = ("modelA", "modelB", "winner", "swappedWinner")
RUN_COLUMN = "eval_entry"
"""Added to the question's own columns: model, response, truncated, filtered and error."""


def _records_of_runs(storage: Storage, evaluator: Evaluator) -> Iterator[DatasetRecord] | None:
    """An arena's rows, read from the runs that collected each model's responses."""
    if not (entrants := evaluator.arena_settings.entrants):
        return None
    if len({entrant.model for entrant in entrants}) < len(entrants):
        raise InvalidInput("arena.entrants names a model twice; give each its own name.", "InvalidSpec")
    return (record for entrant in entrants for record in _collected(storage, entrant, evaluator.label))


def _collected(storage: Storage, entrant: Entrant, label: str) -> Iterator[DatasetRecord]:
    result = reader.load(storage, entrant.uri)
    found = result.summary.evaluators.get(label)
    if not found or found.eval_type != "arena" or found.ratings is not None:
        message = f"{uris.shown(entrant.uri)} has no evaluator {label} with arena.collect."
        raise InvalidInput(message, "BadSummary")
    names = result.summary.provenance.evaluators[label].columns
    for number, sample in enumerate(reader.samples(storage, result, label), 1):
        added = {part: sample.pop(name, None) for part, name in names.items()}
        entry = {
            "model": entrant.model,
            "response": added["pred"],
            "truncated": "truncated" in added["flags"],
            "filtered": "filtered" in added["flags"],
            "error": added["error"],
        }
        yield DatasetRecord(f"{uris.shown(found.samples)} line {number}", sample | {RUN_COLUMN: entry})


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
    entry = cells.columns[RUN_COLUMN]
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
    records=_records_of_runs,
)
