"""From the arguments of a Python call to a manifest."""

import base64
import hashlib
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from pydantic import BaseModel

from evalrun.core import images
from evalrun.core.errors import InvalidInput
from evalrun.evaluators.builtin import metrics
from evalrun.launch import manifest as manifests
from evalrun.launch import suites
from evalrun.launch.in_memory.function import name_of
from evalrun.storage import Storage, uris
from evalrun.tasks import metric_functions
from evalrun.tasks.metric_functions import MetricFunction
from evalrun_api import catalog
from evalrun_api.base import GROUP, VERSION
from evalrun_api.spec import EvalRun

Fields = dict[str, Any]
Evaluators = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]
Output = str | os.PathLike[str] | Mapping[str, Any]

_ROWS_TO_COME = "rows"
_KINDS = "a DataFrame, a datasets.Dataset or a list of dicts"


class Call(NamedTuple):
    run: EvalRun
    """With its suites expanded."""
    labels: list[str]
    """One for each evaluator that the caller wrote."""


def listed(evaluators: Evaluators) -> list[Fields]:
    """Copies, with a catalog name as the evaluator that it stands for."""
    entries = list(evaluators) if isinstance(evaluators, list | tuple) else [evaluators]
    for index, each in enumerate(entries):
        if not isinstance(each, str | Mapping):
            message = f"evaluators[{index}] is a {type(each).__name__}, and must be a catalog name or a dict."
            raise InvalidInput(f"{message} Rows go in its dataset.rows.", "InvalidSpec")
    return list(map(_entry, entries))


def _entry(given: Any) -> Fields:
    if not isinstance(given, str):
        return dict(given)
    is_suite = given not in catalog.benchmarks() and given in suites.built_in()
    return {"suite" if is_suite else "benchmark": given}


def manifest(name: str, evaluators: Evaluators, output: Output, spec: Mapping[str, Any]) -> Call:
    """The run is named after the last part of `name`. Rows in memory are written under the output."""
    entries = listed(evaluators)
    functions = [_take_functions(entry, f"evaluators[{at}]") for at, entry in enumerate(entries)]
    tables = [_take_rows(entry, f"evaluators[{at}]") for at, entry in enumerate(entries)]
    fields = {**spec, "output": output if isinstance(output, Mapping) else {"uri": output}}
    checked = _validated(name, fields | {"evaluators": entries}).spec
    storage = Storage(checked.storage)
    for at, (entry, table) in enumerate(zip(entries, tables, strict=True)):
        if table is not None:
            place = f"evaluators[{at}].dataset.rows"
            entry["dataset"] |= _stored_rows(storage, checked.output.uri, table, place)
    run = _validated(name, fields | {"evaluators": entries})
    by_label = {each.label: own for each, own in zip(run.spec.evaluators, functions, strict=True)}
    run = suites.expanded(run)
    whole = [metric_functions.attached(each, by_label.get(each.label, {})) for each in run.spec.evaluators]
    return Call(with_spec(run, evaluators=whole), list(by_label))


def with_spec(run: EvalRun, **changes: Any) -> EvalRun:
    return run.model_copy(update={"spec": run.spec.model_copy(update=changes)})


def run_name(subject: str, longest: int = 63) -> str:
    words = re.sub(r"[^a-z0-9]+", "-", subject.rstrip("/").rpartition("/")[2].lower())
    return words[:longest].strip("-") or "run"


def _validated(name: str, spec: Fields) -> EvalRun:
    head = {"apiVersion": f"{GROUP}/{VERSION}", "kind": "EvalRun", "metadata": {"name": run_name(name)}}
    run = manifests.anchored("The call", head | {"spec": _as_in_a_file(spec)}, Path.cwd())
    assert isinstance(run, EvalRun)
    return run


def _as_in_a_file(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_unset=True)
    if isinstance(value, Mapping):
        return {name: _as_in_a_file(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_in_a_file, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _take_rows(entry: Fields, place: str) -> Any:
    if not isinstance(entry.get("dataset"), Mapping) or "rows" not in entry["dataset"]:
        return None
    dataset = dict(entry["dataset"])
    if (table := dataset.pop("rows")) is None or dataset.get("uri"):
        raise InvalidInput(f"{place}.dataset needs either rows or uri.", "InvalidSpec")
    # A file that a row names lies where the caller's own code would look for it.
    entry["dataset"] = {"files": uris.absolute(".", Path.cwd())} | dataset | {"uri": _ROWS_TO_COME}
    return table


def _take_functions(entry: Fields, place: str) -> dict[str, MetricFunction]:
    given = entry.get("metrics")
    given = [given] if callable(given) else given
    if not isinstance(given, list | tuple):
        return {}
    entry["metrics"] = names = [name_of(each) if callable(each) else each for each in given]
    functions = {name: each for name, each in zip(names, given, strict=True) if callable(each)}
    for name in functions:
        if names.count(name) > 1 or metrics.is_derived(name):
            message = f"{place}.metrics: the name {name} is taken. Give the function another __name__."
            raise InvalidInput(message, "InvalidSpec")
    return {
        name: MetricFunction.of(name, each, is_row_first=True).fingerprinted()
        for name, each in functions.items()
    }


def _stored_rows(storage: Storage, output_uri: str, rows: Any, place: str) -> dict[str, Any]:
    """Rows in memory, written under output.uri, from where they are read as any dataset is.

    The fields of a dataset that name the file. Equal rows give the same one.
    """
    is_arrow = _is(rows, "datasets", "Dataset")
    content, ending = (_parquet(rows), "parquet") if is_arrow else (b"".join(_lines(rows, place)), "jsonl")
    if not content:
        raise InvalidInput(f"{place} is empty.", "InvalidData")
    uri = uris.join(output_uri, "rows", f"{hashlib.sha256(content).hexdigest()[:32]}.{ending}")
    if not storage.exists(uri):
        storage.write(uri, content)
    return {"uri": uri, "format": ending, "split": None}


def _is(value: Any, package: str, kind: str) -> bool:
    """Without importing a package that the caller does not use."""
    return isinstance(value, getattr(sys.modules.get(package), kind, ()))


def _parquet(dataset: Any) -> bytes:
    from pyarrow import parquet

    parquet.write_table(dataset.with_format("arrow")[:], file := io.BytesIO())
    return file.getvalue() if len(dataset) else b""


def _lines(rows: Any, place: str) -> Iterator[bytes]:
    if _is(rows, "pandas", "DataFrame"):
        rows = _records(rows, place)
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        advice = " Choose one of its splits." if _is(rows, "datasets", "DatasetDict") else ""
        raise InvalidInput(
            f"{place} is a {type(rows).__name__}, and must be {_KINDS}.{advice}", "InvalidData"
        )
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping) or not row:
            raise InvalidInput(f"{place}[{index}] is {row!r:.60}, not a dict of columns.", "InvalidData")
        try:
            yield json.dumps(dict(row), default=_plain).encode() + b"\n"
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"{place}[{index}] cannot be stored: {error}.", "InvalidData") from error


def _records(frame: Any, place: str) -> Iterator[dict[str, Any]]:
    """Column by column, since a whole row would take one type and turn 4 into 4.0."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    names = list(map(str, frame.columns))
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InvalidInput(f"{place} has two columns named {repeated[0]}. Rename one.", "InvalidData")
    columns = [column.array for _, column in frame.items()]
    return (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))


def _plain(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.floating):
        return float(str(value))  # 0.1 as a float32 is 0.10000000149 as a float
    if isinstance(value, np.ndarray | np.generic):
        return list(value) if isinstance(value, np.ndarray) and value.ndim else value.item()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, date | time | timedelta | Decimal | UUID | PurePath):
        return str(value)
    if _is(value, "PIL.Image", "Image"):
        value = images.as_file(value)
    if isinstance(value, bytes):
        return "data:;base64," + base64.b64encode(value).decode()
    raise TypeError(f"it holds a {type(value).__name__}. Turn that into text, a number, a list or a dict")
