"""Opening a stored result."""

import json
from collections.abc import Iterator
from typing import Any

from evalrun.errors import InvalidInput
from evalrun.storage import Storage, uris
from evalrun_api.base import Record
from evalrun_api.summary import Summary

SUMMARY_FILE = "summary.json"
LATEST_FILE = "latest.json"
PASSED_FILE = "passed.json"


class Result(Record):
    summary: Summary
    found_at: str

    def evaluator_provenance(self, label: str) -> dict[str, Any]:
        return dict(self.summary.provenance["evaluators"][label])


def load(storage: Storage, uri: str) -> Result:
    content = storage.read(uri)
    try:
        return Result(summary=Summary.model_validate(json.loads(content)), found_at=uri)
    except ValueError as error:
        message = (
            f"{uris.shown(uri)} is not a summary that this release can read. Name a run's {SUMMARY_FILE}."
        )
        raise InvalidInput(message, "BadSummary") from error


def samples(storage: Storage, result: Result, label: str) -> Iterator[dict[str, Any]]:
    """Results that were copied elsewhere are read where they are now."""
    written = result.summary.evaluators[label].samples
    within, here = uris.below(uris.parent(result.summary.uri), written), uris.parent(result.found_at)
    nearby = (uris.join(here, within), uris.join(here, result.summary.provenance["executionId"], within))
    uri = next(filter(storage.exists, nearby), written)
    with storage.local_copy(uri) as path, path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                yield json.loads(line)
            except ValueError as error:
                raise InvalidInput(f"{uris.shown(uri)} line {number} is damaged.", "BadSummary") from error
