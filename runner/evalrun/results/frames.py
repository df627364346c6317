"""Results as pandas DataFrames. S3 is reached by the usual AWS variables."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from evalrun.core import extras
from evalrun.core.errors import InvalidInput
from evalrun.results import reader, tables
from evalrun.storage import Storage, uris
from evalrun_api.status import EvalRunStatus
from evalrun_api.summary import Summary

if TYPE_CHECKING:
    from pandas import DataFrame

Source = str | os.PathLike[str] | Summary | EvalRunStatus
"""A summary, its URI, or the status of a run that has results."""


def scores(*sources: Source) -> "DataFrame":
    """One row for each result, evaluator and metric. A figure that does not exist is NaN."""
    extras.require("python", ("pandas",), "A DataFrame")
    from pandas import DataFrame

    storage = Storage()
    rows = [row for source in sources for row in tables.score_rows(_result(storage, source).summary)]
    marks = ["stopped_early"] * any("stopped_early" in row for row in rows)
    rows = [dict.fromkeys(marks, False) | row for row in rows]
    return DataFrame(rows, columns=[*tables.SCORE_COLUMNS, *marks]).astype(
        {"step": "Int64"} | dict.fromkeys(tables.FIGURES, "float64")
    )


def samples(source: Source, evaluator: str | None = None) -> "DataFrame":
    """One evaluator's samples.jsonl, in the order of its input. With one evaluator, its label is optional."""
    extras.require("python", ("pandas",), "A DataFrame")
    from pandas import DataFrame

    storage = Storage()
    result = _result(storage, source)
    return DataFrame(list(reader.samples(storage, result, result.label(evaluator))))


def _result(storage: Storage, source: Source) -> reader.Result:
    if isinstance(source, Summary):
        return reader.Result(summary=source, found_at=source.uri)
    uri = source.results_uri if isinstance(source, EvalRunStatus) else os.fspath(source)
    if uri is None:
        raise InvalidInput("This run has no results yet.")
    return reader.load(storage, uris.absolute(uri, Path.cwd()))
