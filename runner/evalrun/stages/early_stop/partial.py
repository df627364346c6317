"""What score makes of a run that stopped early: a result on the rounds that counted, marked as partial."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from evalrun.plan import early_stop
from evalrun.plan import format as plans
from evalrun.plan.early_stop import Stop
from evalrun.plan.execution import Execution
from evalrun.plan.format import Plan
from evalrun.results import formatting
from evalrun.stages.scoring import gate_checks
from evalrun.stages.scoring.ledger import Ledger
from evalrun.tasks.rows.row import Row
from evalrun_api.base import Record
from evalrun_api.summary import Summary

_OBSTACLE_FILE = "stop-obstacle.json"


class _Obstacle(Record):
    format_version: Literal[1] = 1
    message: str


@dataclass(frozen=True)
class Partial:
    execution: Execution
    plan: Plan
    stop: Stop

    @property
    def labels(self) -> list[str]:
        return early_stop.watched(self.execution.spec)

    @property
    def row_count(self) -> int:
        orders = (early_stop.read_order(self.execution, self.plan, label) for label in self.labels)
        return sum(round_ <= self.stop.round for order in orders for round_ in order.rounds)

    def rows(self, label: str) -> Iterator[Row]:
        rounds = early_stop.read_order(self.execution, self.plan, label).rounds
        every = zip(plans.read_rows(self.execution, self.plan, label), rounds, strict=True)
        return (row for row, round_ in every if round_ <= self.stop.round)

    def marked(self, summary: Summary) -> Summary:
        planned = self.plan.evaluators
        scored = [
            f"{r.rows} of {planned[label].rows} rows of {label}" for label, r in summary.evaluators.items()
        ]
        warning = (
            "The run stopped early, since a gate had surely failed. This result is partial: it holds "
            f"{formatting.listed(scored)}, and its scores and intervals lean toward that failure."
        )
        if left_out := [label for label in planned if label not in summary.evaluators]:
            warning += f" Not scored: {formatting.listed(left_out)}."
        gates = gate_checks.after_stop(self.execution, self.plan, summary, self.stop.failed)
        return summary.model_copy(
            update={"stopped_early": True, "gates": gates, "warnings": [warning, *summary.warnings]}
        )


def find(execution: Execution, plan: Plan, ledger: Ledger) -> Partial | None:
    """None also if the verdict came so late that nothing was saved."""
    if not (stop := early_stop.read_stop(execution, plan)):
        return None
    keys = {line["key"] for line in plans.read_lines(execution, plan, plans.REQUESTS_FILE)}
    return None if ledger.settles(keys) and not plan.judge else Partial(execution, plan, stop)


def write_obstacle(execution: Execution, plan: Plan, message: str) -> None:
    content = json.dumps(_Obstacle(message=message.encode(errors="replace").decode()).model_dump())
    execution.storage.write(plans.file_uri(execution, plan, _OBSTACLE_FILE), content.encode())


def warnings(execution: Execution, plan: Plan) -> list[str]:
    uri = plans.file_uri(execution, plan, _OBSTACLE_FILE)
    if not early_stop.watched(execution.spec) or not execution.storage.exists(uri):
        return []
    return [f"stopEarly had no effect: {_Obstacle.model_validate_json(execution.storage.read(uri)).message}"]
