"""From the arguments of a Python call to a manifest."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from evalrun.core.errors import InvalidInput
from evalrun.evaluators.builtin import metrics
from evalrun.launch import manifest as manifests
from evalrun.launch import suites
from evalrun.launch.in_memory import rows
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
            entry["dataset"] |= rows.stored(storage, checked.output.uri, table, place)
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
