"""`evalrun run`."""

from pathlib import Path
from typing import Any

from rich.table import Table

from evalrun.cli import EXIT_BLOCKED, display, flags
from evalrun.cli.progress import Bars
from evalrun.core.errors import InvalidInput
from evalrun.launch import local, manifest
from evalrun.results import formatting
from evalrun.results.sinks import as_json as summary_json
from evalrun_api.fleet.spec import EvalFleet
from evalrun_api.summary import ArenaResult, Estimate, EvaluatorResult, Summary

_MOST_GROUPS_SHOWN = 60
_PROMPT_FORMS = {"chat": "Prompts were sent in chat form.", "plain": "Prompts were sent as plain text."}


def main(file: Path | None, as_json: bool, **given: Any) -> int:
    if file is None:
        run = manifest.anchored("The command", _of_flags(**given), Path.cwd())
    elif extra := [name for name, value in given.items() if value is not None]:
        raise InvalidInput(f"--{extra[0].replace('_', '-')} does not go with -f; set it in the manifest.")
    else:
        run = manifest.load_any(file)
        manifest.make_importable(file)
    if isinstance(run, EvalFleet):
        from evalrun.cli import fleet  # it would hold up a single run's start

        return fleet.run(run, as_json, _show)
    with Bars() as bars:
        summary = local.run(run, bars.watch)
    if as_json:
        print(summary_json(summary))
    else:
        _show(summary)
    return EXIT_BLOCKED if summary.is_blocked else 0


def _of_flags(
    benchmark: list[str] | None,
    suite: list[str] | None,
    model: str | None,
    endpoint: str | None,
    limit: int | None,
    mirror: str | None,
    output: str | None,
    inspect: list[str] | None,
    **of_lm_eval: Any,
) -> flags.Fields:
    evaluators: list[flags.Fields] = [{"suite": name} for name in suite or []]
    evaluators += [{"benchmark": name} for name in benchmark or []]
    evaluators += flags.lm_eval_evaluators(**of_lm_eval)
    evaluators += [{"inspect": {"task": name}} for name in inspect or []]
    if not evaluators:
        raise InvalidInput("Give a manifest with -f, or name what to run, as with --benchmark or --suite.")
    if not model:
        raise InvalidInput("A run without a manifest needs --model.")
    shared = {"mirror": mirror, "dataset": {"limit": limit}}
    spec = {
        "model": flags.model_fields(model, endpoint),
        "evaluators": [shared | each for each in evaluators],
        "output": {"uri": output or "results"},
    }
    return flags.document(model, spec)


def _show(summary: Summary) -> None:
    console = display.console()
    results = summary.evaluators.items()
    ratings = [_ratings(label, r.arena, r.ratings) for label, r in results if r.arena and r.ratings]
    for table in (_scores(summary), *ratings):
        if table.row_count:
            console.print(table)
    console.print(formatting.inert("\n".join(["", *_remarks(summary)])), soft_wrap=True)


def _scores(summary: Summary) -> Table:
    table = display.table("Evaluator", "Metric", "Score", "95% interval", "Rows", numbers_from=2)

    def add(title: str, metrics: dict[str, Estimate], rows: int | str) -> None:
        for index, (name, each) in enumerate(metrics.items()):
            shown = formatting.number(each.value), formatting.interval(each.low, each.high)
            table.add_row("" if index else formatting.inert(title), name, *shown, "" if index else str(rows))

    for label, result in summary.evaluators.items():
        add(label, result.metrics, result.valid)
        if result.groups and not result.metrics:  # an lm-eval tag has no figure of its own
            table.add_row(formatting.inert(label), "", "", "", str(result.valid))
        if result.macro:
            add("  macro average", result.macro, "")
        if result.groups and (len(result.groups) <= _MOST_GROUPS_SHOWN or not result.metrics):
            for name, group in result.groups.items():
                add(f"  {name}", group.metrics, group.valid)
    for label, suite in (summary.suites or {}).items():
        add(label, {"overall": suite.overall}, "")
        for name, part in suite.parts.items():
            if part.chance or part.groups or len(part.metrics) > 1:
                add(f"  {name}", {"normalised": part.score}, "")
    return table


def _remarks(summary: Summary) -> list[str]:
    form = summary.provenance.model.prompt_form if summary.provenance.model else None
    lines = [_PROMPT_FORMS[form]] if form in _PROMPT_FORMS else []
    for label, result in summary.evaluators.items():
        if found := formatting.doubts(result):
            lines.append(f"{label}: of {result.rows} rows, {found}")
        lines += _arena_remarks(label, result)
        for metric, agreed in (result.judge_agreement or {}).items():
            share, kappa = formatting.number(agreed.agreement.value), formatting.number(agreed.kappa)
            lines.append(f"{label}: {metric} agrees with {share} of {agreed.rows} labels (kappa {kappa})")
    lines += [f"Warning: {text}" for text in formatting.warnings(summary)]
    for gate in summary.gates:
        verdict = f"{gate.verdict}, blocking" if gate.blocking else gate.verdict
        lines.append(f"Gate {formatting.subject(gate)}: {verdict}: {gate.message}")
    for title, requests in (("Requests", summary.requests), ("Judge requests", summary.judge_requests)):
        if requests:
            failed = f", {requests.failed} failed" if requests.failed else ""
            lines.append(f"{title}: {requests.computed} computed, {requests.reused} reused{failed}")
    if cost := summary.cost:
        lines.append(
            f"Cost: {cost.total:.6g}" + (f", the judge's {cost.judge:.6g} included" if cost.judge else "")
        )
    return [*lines, f"Summary: {summary.uri}"]


def _ratings(label: str, arena: ArenaResult, ratings: dict[str, Estimate]) -> Table:
    table = display.table(f"Model ({label})", "Elo", "95% interval", "Win rate", "Battles", numbers_from=1)
    for number, group in enumerate(arena.groups, 1):
        if len(arena.groups) > 1:
            table.add_row(f"-- group {number} --")
        for model in group:
            rating, standing = ratings[model], arena.models[model]
            interval = "n/a" if rating.low is None else f"{rating.low:.0f} to {rating.high:.0f}"
            figures = (
                f"{rating.value:.1f}",
                interval,
                formatting.number(standing.win_rate),
                str(standing.battles),
            )
            table.add_row(formatting.inert(model), *figures)
    return table


def _arena_remarks(label: str, result: EvaluatorResult) -> list[str]:
    if not (arena := result.arena):
        return []
    counts = {"battles": arena.battles, "ties": arena.ties, "more beyond maxBattles": arena.left_out}
    counts |= {f"without a verdict ({code})": count for code, count in arena.errors.items()}
    found = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
    return [f"{label}: {text}" for text in (found, *arena.warnings)]
