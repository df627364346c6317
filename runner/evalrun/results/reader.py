"""Opening a stored result."""

import json
from collections.abc import Iterator
from typing import Any

from evalrun.core.errors import InvalidInput
from evalrun.storage import Storage, uris
from evalrun_api.base import Record
from evalrun_api.summary import Summary

SUMMARY_FILE = "summary.json"
LATEST_FILE = "latest.json"
PASSED_FILE = "passed.json"
REPORT_FILE = "report.html"


class Result(Record):
    summary: Summary
    found_at: str

    def label(self, wanted: str | None) -> str:
        """A result with one evaluator needs none named."""
        labels = list(self.summary.evaluators)
        label = labels[0] if wanted is None and len(labels) == 1 else wanted
        if label is None or label not in labels:
            raise InvalidInput(f"Name one of the result's evaluators: {', '.join(labels)}.")
        return label


def load(storage: Storage, uri: str) -> Result:
    content = storage.read(uri)
    try:
        result = Result(summary=Summary.model_validate(json.loads(content)), found_at=uri)
        if not result.summary.evaluators.keys() <= result.summary.provenance.evaluators.keys():
            raise ValueError("an evaluator has no provenance")
    except ValueError as error:
        message = (
            f"{uris.shown(uri)} is not a summary that this release can read. Name a run's {SUMMARY_FILE}."
        )
        raise InvalidInput(message, "BadSummary") from error
    return result


def samples(storage: Storage, result: Result, label: str) -> Iterator[dict[str, Any]]:
    """Results that were copied elsewhere are read where they are now."""
    written = result.summary.evaluators[label].samples
    within, here = uris.below(uris.parent(result.summary.uri), written), uris.parent(result.found_at)
    nearby = (uris.join(here, within), uris.join(here, result.summary.provenance.execution_id, within))
    return lines(storage, next(filter(storage.exists, nearby), written), result, label)


def lines(storage: Storage, uri: str, result: Result, label: str) -> Iterator[dict[str, Any]]:
    """Raises, at the latest after the last line, if the file is not the one that the summary counted."""
    counted, described = result.summary.evaluators[label], result.summary.provenance.evaluators[label]
    names, rows, valid = described.columns, 0, 0
    needed = {names[part] for part in ("id", "valid", "score", "metrics")}
    with storage.local_copy(uri) as path, path.open("rb") as file:
        for rows, line in enumerate(file, 1):
            try:
                sample = json.loads(line)
            except ValueError:
                sample = None
            if not isinstance(sample, dict) or not needed <= sample.keys():
                raise _not_whole(uri, f"line {rows} is damaged")
            if sample[names["valid"]]:
                valid += 1
                if not described.metrics.keys() <= set(sample[names["metrics"]] or ()):
                    raise _not_whole(uri, f"line {rows} lacks a metric that its summary has")
            yield sample
    if (rows, valid) != (counted.rows, counted.valid):
        expected = f"its summary counts {counted.rows} ({counted.valid} valid)"
        raise _not_whole(uri, f"holds {rows} rows ({valid} valid), but {expected}")


def _not_whole(uri: str, problem: str) -> InvalidInput:
    advice = "The file was cut short or changed. Copy it again, or run that evaluation again."
    return InvalidInput(f"{uris.shown(uri)} {problem}. {advice}", "BadSummary")
