"""`evalrun run` and `evalrun validate`, for an EvalFleet."""

import json
import sys
from collections.abc import Callable

from rich.table import Table

from evalrun.cli import EXIT_BLOCKED, EXIT_FAILED, EXIT_INVALID, display
from evalrun.cli.progress import Bars
from evalrun.launch import local
from evalrun.launch.fleet import local as fleets
from evalrun.launch.fleet.local import FleetSummary
from evalrun.launch.stage_process import RunStage
from evalrun.results import formatting, sinks
from evalrun_api.fleet.checkpoints import Checkpoint, CheckpointsStatus
from evalrun_api.fleet.expansion import Expansion
from evalrun_api.fleet.spec import EvalFleet
from evalrun_api.reports import PairedTest
from evalrun_api.spec import EvalRun
from evalrun_api.summary import Summary


def run(fleet: EvalFleet, as_json: bool, show: Callable[[Summary], None]) -> int:
    def run_one(manifest: EvalRun, run_stage: RunStage) -> Summary:
        print(f"Running {manifest.metadata.name}", file=sys.stderr)
        with Bars() as bars:
            summary = local.run(manifest, bars.watch, run_stage)
        if not as_json:
            print(f"== {manifest.metadata.name} ==")
            show(summary)
            print()
        return summary

    result = fleets.run(fleet, run_one)
    if as_json:
        runs = {name: json.loads(sinks.as_json(summary)) for name, summary in result.runs.items()}
        print(json.dumps(result.model_dump() | {"runs": runs}, indent=2, allow_nan=False))
    elif result.runs:
        display.console().print(_leaderboard(result))
        if any(place.against_best for place in result.leaderboard):
            print("Each run is tested against the best, row by row. p is corrected for all pairs of runs.")
        print(f"Ranked by: {', '.join(result.ranked_by) or 'nothing, since every weight is 0'}")
    for name, failure in result.failures.items():
        print(f"error: {name}: {failure.message}", file=sys.stderr)
    if result.failures:
        return (
            EXIT_INVALID if any(each.is_invalid_input for each in result.failures.values()) else EXIT_FAILED
        )
    return EXIT_BLOCKED if result.is_blocked else 0


def runs_to_check(fleet: EvalFleet) -> list[EvalRun]:
    """Checkpoints may not exist yet, so one that cannot be found stands for them all."""
    stand_in = CheckpointsStatus(source="", current=[Checkpoint(step=0, path="CHECKPOINT")])
    members = Expansion(fleet, stand_in if fleet.spec.checkpoints else None).members()
    return [fleets.manifest_of(fleet, member) for member in members]


def _leaderboard(result: FleetSummary) -> Table:
    is_tested = any(place.against_best for place in result.leaderboard)
    tests = ("Minus the best", "95% interval", "p", "Pairs") if is_tested else ()
    table = display.table("Model", "Gates", "Step", "Overall", "Rank", *tests, numbers_from=2)
    for place in result.leaderboard:
        verdicts = sorted({gate.verdict for gate in result.runs[place.run].gates})
        gates = "blocked" if place.blocked else ", ".join(verdicts)
        gates = "stopped early" if place.stopped_early else gates
        step = "" if place.step is None else str(place.step)
        table.add_row(
            formatting.inert(place.model),
            gates,
            step,
            formatting.number(place.overall),
            str(place.rank or ""),
            *(_figures(place.against_best) if place.against_best else ()),
        )
    return table


def _figures(test: PairedTest) -> tuple[str, ...]:
    difference, interval = formatting.number(test.difference, "+"), formatting.interval(test.low, test.high)
    return difference, interval, formatting.p_value(test.p_value), str(test.pairs)
