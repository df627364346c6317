"""Scores and samples as tables: rows, CSV and Parquet."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import islice
from typing import IO, Any

from evalrun_api import suite
from evalrun_api.summary import Summary

Row = dict[str, Any]
Rows = Callable[[], Iterable[Row]]
"""Read twice: once for the columns, once for the values."""

FIGURES = ["value", "stderr", "low", "high"]
_COUNTS = ["rows", "valid", "truncated", "unparsed"]
SCORE_COLUMNS = ["run", "model", "step", "evaluator", "metric", *FIGURES, *_COUNTS]
_FORMULA = re.compile(r"[\t\r]|\s*[=+@＝＋－＠-]")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_BATCH_ROWS = 10_000


def score_rows(summary: Summary) -> list[Row]:
    """An arena's rating of a model is the metric elo, under that model's name. Suites come first."""
    origin = summary.provenance
    head = {"run": origin.run, "model": origin.model and origin.model.name, "step": origin.step}
    head |= {"stopped_early": True} if summary.stopped_early else {}
    rows = []
    for label, found in (summary.suites or {}).items():
        counted = [summary.evaluators[name] for name, part in found.parts.items() if part.weight]
        counts = {name: sum(getattr(each, name) for each in counted) for name in _COUNTS}
        rows.append(head | {"evaluator": label, "metric": suite.METRIC} | dict(found.overall) | counts)
    for label, result in summary.evaluators.items():
        figures = [{"metric": metric, **dict(estimate)} for metric, estimate in result.metrics.items()]
        figures += [
            {"model": model, "metric": "elo", **dict(elo)} for model, elo in (result.ratings or {}).items()
        ]
        counts = {name: getattr(result, name) for name in _COUNTS}
        rows += [head | {"evaluator": label} | each | counts for each in figures]
    return rows


def write_csv(rows: Rows, file: IO[bytes]) -> None:
    """With a byte-order mark, which Excel needs, and no cell that a spreadsheet would run."""
    names, text = list(_kinds(rows())), io.TextIOWrapper(file, "utf-8-sig", "backslashreplace", newline="")
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(map(_cell, names))
    writer.writerows([_cell(row.get(name)) for name in names] for row in rows())
    text.detach()


def write_parquet(rows: Rows, file: IO[bytes]) -> None:
    """A column of lists, objects or mixed kinds holds each value's JSON."""
    import pyarrow
    from pyarrow import parquet

    plain = {"bool": "bool", "int": "int64", "float": "double", "float int": "double", "str": "string"}
    types = {name: plain.get(" ".join(sorted(kinds))) for name, kinds in _kinds(rows()).items()}
    schema = pyarrow.schema([(name, kind or "string") for name, kind in types.items()])
    remaining = iter(rows())
    with parquet.ParquetWriter(file, schema) as writer:
        while batch := list(islice(remaining, _BATCH_ROWS)):
            columns = {name: [_stored(row.get(name), kind) for row in batch] for name, kind in types.items()}
            writer.write_table(pyarrow.table(columns, schema=schema))


def _kinds(rows: Iterable[Row]) -> dict[str, set[str]]:
    kinds: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        for name, value in row.items():
            is_huge = isinstance(value, int) and abs(value) > 2**53
            kinds[name].update([] if value is None else ["huge" if is_huge else type(value).__name__])
    return kinds


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def _stored(value: Any, kind: str | None) -> Any:
    value = value if kind or value is None else json.dumps(value, ensure_ascii=False)
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
