"""The plan's part in stopEarly: the random order of the rows, and the record of where a run stopped.

The rows of an evaluator with such a gate are dealt into rounds, and the requests of one round come before
those of the next. The order follows from the rows' content, so a rerun finds the same responses stored.
"""

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal

from evalrun.core.errors import InvalidInput
from evalrun.core.hashing import digest
from evalrun.plan import format as plans
from evalrun.plan.execution import Execution
from evalrun.plan.format import Plan
from evalrun.plan.spool import RequestSpool
from evalrun.statistics import aggregates, sequential
from evalrun.tasks.protocol import Outline
from evalrun.tasks.rows.row import Row
from evalrun_api.base import Record
from evalrun_api.spec import EvalRunSpec

_SEED = "stopEarly"
_STOP_FILE = "stop.json"
_HELD_CHARACTERS_A_ROUND = 2**18


class RowOrder(Record):
    """Each list has an entry for each of an evaluator's rows."""

    format_version: Literal[1] = 1
    units: list[int]
    """Its place in the random order, which the rows of a cluster share."""
    rounds: list[int]


class Stop(Record):
    format_version: Literal[1] = 1
    round: int
    """The last whose rows count."""
    failed: dict[int, str]
    """Why, by the gate's number."""


def watched(spec: EvalRunSpec) -> list[str]:
    """The labels of the evaluators that have a gate with stopEarly."""
    labels = {gate.evaluator for gate in spec.gates if gate.stop_early}
    return [each.label for each in spec.evaluators if each.label in labels]


def check(spec: EvalRunSpec, outlines: Mapping[str, Outline]) -> None:
    for number, gate in enumerate(spec.gates):
        if not gate.stop_early:
            continue
        outline = outlines[gate.evaluator]
        metric = next((each for each in outline.metrics if each.name == gate.metric), None)
        runtimes = {spec.stages.infer.runtime_class_name, spec.stages.score.runtime_class_name}
        if metric is None or metric.is_joint or metric.aggregate != aggregates.MEAN:
            why = f"{gate.metric} is not a mean of row scores from 0 to 1"
        elif judged := outline.judged_metrics:
            why = f"{judged[0]} needs the judge, which starts only when the model has answered every row"
        elif outline.runs_code and len(runtimes) > 1:
            why = "the model's code would run in the infer pods, which lack stages.score.runtimeClassName"
        else:
            continue
        message = f"gates[{number}].stopEarly does not work for {gate.evaluator}: {why}. Remove stopEarly."
        raise InvalidInput(message, "InvalidSpec")


def order(rows: Iterable[Row]) -> RowOrder:
    seen, draws = Counter[str](), []
    for row in rows:
        seen[row.id] += 1
        draws.append(digest([_SEED, row.id, seen[row.id]] if row.cluster is None else [_SEED, row.cluster]))
    places = {draw: place for place, draw in enumerate(sorted(set(draws)))}
    units, ends = [places[draw] for draw in draws], sequential.round_ends(len(places))
    return RowOrder(units=units, rounds=[bisect_right(ends, unit) for unit in units])


def write_order(execution: Execution, requests: RequestSpool, folder: Path) -> list[RequestSpool]:
    """Returns the requests by round. Those of the other evaluators come last, and a stop saves them all."""
    if not (labels := watched(execution.spec)):
        return [requests]

    def rows(label: str) -> Iterator[Row]:
        lines = plans.lines_at(execution.storage, str(folder / plans.rows_file(label)))
        return (Row(**fields) for fields in lines)

    first_needed: dict[str, int] = {}
    for label in labels:
        ordered = order(rows(label))
        (folder / _order_file(label)).write_text(ordered.model_dump_json())
        for row, number in zip(rows(label), ordered.rounds, strict=True):
            for key in keys_of(row):
                first_needed[key] = min(number, first_needed.get(key, number))
    last = max(first_needed.values(), default=0) + 1
    by_round: dict[int, RequestSpool] = defaultdict(lambda: RequestSpool(_HELD_CHARACTERS_A_ROUND))
    for _, key, request in requests:
        by_round[first_needed.get(key, last)].add(key, request)
    return [by_round[number] for number in sorted(by_round)]


def keys_of(row: Row) -> list[str]:
    return [key for keys in row.requests.values() for key in keys]


def read_order(execution: Execution, plan: Plan, label: str) -> RowOrder:
    uri = plans.file_uri(execution, plan, _order_file(label))
    return RowOrder.model_validate_json(execution.storage.read(uri))


def write_stop(execution: Execution, plan: Plan, stop: Stop) -> None:
    execution.storage.write(plans.file_uri(execution, plan, _STOP_FILE), stop.model_dump_json().encode())


def read_stop(execution: Execution, plan: Plan) -> Stop | None:
    uri = plans.file_uri(execution, plan, _STOP_FILE)
    if not watched(execution.spec) or not execution.storage.exists(uri):
        return None
    return Stop.model_validate(json.loads(execution.storage.read(uri)))


def _order_file(label: str) -> str:
    return f"{label}.order.json"
