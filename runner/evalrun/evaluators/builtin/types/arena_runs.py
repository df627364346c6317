"""An arena's rows, read from the runs that collected each model's responses."""

from collections.abc import Iterator

from evalrun.core.errors import InvalidInput
from evalrun.datasets import DatasetRecord
from evalrun.results import reading
from evalrun.storage import Storage, uris
from evalrun_api.arena import Entrant
from evalrun_api.evaluator import Evaluator

COLUMN = "eval_entry"
"""Added to the question's own columns: model, response, truncated, filtered and error."""


def records(storage: Storage, evaluator: Evaluator) -> Iterator[DatasetRecord] | None:
    if not (entrants := evaluator.arena_settings.entrants):
        return None
    if len({entrant.model for entrant in entrants}) < len(entrants):
        raise InvalidInput("arena.entrants names a model twice; give each its own name.", "InvalidSpec")
    return (record for entrant in entrants for record in _collected(storage, entrant, evaluator.label))


def _collected(storage: Storage, entrant: Entrant, label: str) -> Iterator[DatasetRecord]:
    result = reading.load(storage, entrant.uri)
    found = result.summary.evaluators.get(label)
    if not found or found.eval_type != "arena" or found.ratings is not None:
        message = f"{uris.shown(entrant.uri)} has no evaluator {label} with arena.collect."
        raise InvalidInput(message, "BadSummary")
    names = result.summary.provenance.evaluators[label].columns
    for number, sample in enumerate(reading.samples(storage, result, label), 1):
        added = {part: sample.pop(name, None) for part, name in names.items()}
        entry = {
            "model": entrant.model,
            "response": added["pred"],
            "truncated": "truncated" in added["flags"],
            "filtered": "filtered" in added["flags"],
            "error": added["error"],
        }
        yield DatasetRecord(f"{uris.shown(found.samples)} line {number}", sample | {COLUMN: entry})
