"""`evalrun run`."""

from pathlib import Path

from rich.table import Table

from evalrun import local, manifest
from evalrun.cli import EXIT_BLOCKED, display, fleet, ratings
from evalrun.cli.progress import Bars
from evalrun.scoring.publishing import as_json as summary_json
from evalrun_api.fleet import EvalFleet
from evalrun_api.summary import Estimate, Summary

_MOST_GROUPS_SHOWN = 60


def main(file: Path, as_json: bool) -> int:
    run = manifest.load_any(file)
    manifest.make_importable(file)
    if isinstance(run, EvalFleet):
        return fleet.run(run, as_json, _show)
    with Bars() as bars:
        summary = local.run(run, bars.watch)
    if as_json:
        print(summary_json(summary))
    else:
        _show(summary)
    return EXIT_BLOCKED if summary.is_blocked else 0


def _show(summary: Summary) -> None:
    console = display.console()
    for table in (_scores(summary), *ratings.tables(summary)):
        if table.row_count:
            console.print(table)
    console.print(display.inert("\n".join(["", *_remarks(summary)])), soft_wrap=True)


def _scores(summary: Summary) -> Table:
    table = display.table("Evaluator", "Metric", "Score", "95% interval", "Rows", numbers_from=2)

    def add(title: str, metrics: dict[str, Estimate], rows: int | str) -> None:
        for index, (name, each) in enumerate(metrics.items()):
            shown = display.number(each.value), display.interval(each.low, each.high)
            table.add_row("" if index else display.inert(title), name, *shown, "" if index else str(rows))

    for label, result in summary.evaluators.items():
        add(label, result.metrics, result.valid)
        if result.macro:
            add("  macro average", result.macro, "")
        if result.groups and len(result.groups) <= _MOST_GROUPS_SHOWN:
            for name, group in result.groups.items():
                add(f"  {name}", group.metrics, group.valid)
    return table


def _remarks(summary: Summary) -> list[str]:
    lines = []
    for label, result in summary.evaluators.items():
        counts = {"truncated": result.truncated, "unparsed": result.unparsed} | result.notes
        counts |= {f"invalid ({code})": count for code, count in result.errors.items()}
        if found := ", ".join(f"{count} {name}" for name, count in counts.items() if count):
            lines.append(f"{label}: of {result.rows} rows, {found}")
        lines += ratings.remarks(label, result)
        for metric, agreed in (result.judge_agreement or {}).items():
            share, kappa = display.number(agreed.agreement.value), display.number(agreed.kappa)
            lines.append(f"{label}: {metric} agrees with {share} of {agreed.rows} labels (kappa {kappa})")
    for gate in summary.gates:
        subject = " ".join(filter(None, [gate.evaluator, gate.group, gate.metric]))
        lines.append(f"Gate {subject}: {gate.verdict}{', blocking' if gate.blocking else ''}: {gate.message}")
    for title, requests in (("Requests", summary.requests), ("Judge requests", summary.judge_requests)):
        if requests:
            failed = f", {requests.failed} failed" if requests.failed else ""
            lines.append(f"{title}: {requests.computed} computed, {requests.reused} reused{failed}")
    return [*lines, f"Summary: {summary.uri}"]
