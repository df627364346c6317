"""The chart's Grafana dashboards. `python -m scripts.dashboards` writes them."""

import json
from pathlib import Path

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from scripts.panels import board, choice, curve, graph, number, several, table

FOLDER = Path(__file__).parents[1] / "charts/evalrun/files/dashboards"
RUN = "namespace, run, model"
SCOPE = 'namespace=~"$namespace"'
ONE_RUN = 'namespace="$namespace", run="$run"'
ONE_METRIC = 'evaluator="$evaluator", metric="$metric"'
FLEETS = f'{SCOPE}, fleet=~"$fleet"'
BOUNDS = {"Score": "evalrun_score", "Low": "evalrun_score_low", "High": "evalrun_score_high"}


def of_runs(series: str, by: str = RUN, runs: str = FLEETS) -> str:
    """The chosen runs' series, with fleet and step. `max by` drops the labels of the operator's pod."""
    info = f"max by (namespace, run, fleet, step) (evalrun_run_info{{{runs}}})"
    return f"max by ({by}) ({series}) * on (namespace, run) group_left (fleet, step) {info}"


def chosen_score(name: str = "evalrun_score", runs: str = FLEETS) -> str:
    return of_runs(f"{name}{{{ONE_METRIC}}}", runs=runs)


def row_share(kind: str, selector: str, by: str) -> str:
    part, whole = (f'max by ({by}) (evalrun_rows{{{selector}, kind="{each}"}})' for each in (kind, "all"))
    return f"{part} / {whole}"


def reuse(scope: str) -> str:
    return f'sum(evalrun_requests{{kind="reused"}} {scope}) / sum(evalrun_requests {scope})'


def over_fleets(uid: str, title: str) -> Dashboard:
    return (
        board(uid, title)
        .with_variable(several("namespace", '{__name__=~"evalrun_(run_info|fleet_ready)"}'))
        .with_variable(several("fleet", f'{{__name__=~"evalrun_(run_info|fleet_ready)", {SCOPE}}}'))
    )


def over_one_metric(uid: str, title: str) -> Dashboard:
    return (
        over_fleets(uid, title)
        .with_variable(choice("evaluator", f"evalrun_score{{{SCOPE}}}"))
        .with_variable(choice("metric", f'evalrun_score{{{SCOPE}, evaluator="$evaluator"}}'))
    )


def leaderboard() -> Dashboard:
    overall = f"max by ({RUN}, fleet, step) (evalrun_fleet_overall_score{{{FLEETS}}})"
    columns = {title: chosen_score(name) for title, name in BOUNDS.items()}
    columns["Valid share"] = of_runs(row_share("valid", 'evaluator="$evaluator"', RUN))
    ratings = {
        title: of_runs(f"evalrun_rating{part}", f"{RUN}, evaluator, group")
        for title, part in (("Elo", ""), ("Low", "_low"), ("High", "_high"))
    }
    return (
        over_one_metric("leaderboard", "Leaderboard")
        .with_panel(table("Overall score in each fleet", {"Overall": overall}, sort_by="Overall"))
        .with_panel(table("$evaluator, $metric, with its 95% interval", columns, sort_by="Score"))
        .with_panel(table("Arena ratings, with their 95% intervals", ratings, sort_by="Elo"))
    )


def scores() -> Dashboard:
    models = chosen_score(runs=f'{FLEETS}, step=""')
    checkpoints = chosen_score(runs=f'{FLEETS}, step!=""')
    return (
        over_one_metric("scores", "Scores")
        .with_panel(graph("Over time", {"{{namespace}}/{{run}}: {{model}}": models}).span(24))
        .with_panel(curve("Over checkpoints", checkpoints))
        .time("now-30d", "now")
    )


def run() -> Dashboard:
    def own(name: str, by: str = "run") -> str:
        return f"max by ({by}) (evalrun_{name}{{{ONE_RUN}}})"

    bounds = {title: f"max by (evaluator, metric) ({name}{{{ONE_RUN}}})" for title, name in BOUNDS.items()}
    trust = {
        kind.title(): row_share(kind, ONE_RUN, "evaluator") for kind in ("valid", "truncated", "unparsed")
    }
    return (
        board("run", "Run")
        .with_variable(choice("namespace", "evalrun_run_info"))
        .with_variable(choice("run", 'evalrun_run_info{namespace="$namespace"}'))
        .with_panel(number("Phase", own("run_phase", "phase") + " == 1", name="{{phase}}"))
        .with_panel(number("Reason", own("run_reason", "reason"), name="{{reason}}"))
        .with_panel(number("Duration", own("run_duration_seconds"), unit="s"))
        .with_panel(number("GPU time", own("gpu_seconds"), unit="s"))
        .with_panel(table("Scores, with their 95% intervals", bounds))
        .with_panel(table("Gates", {"Blocks": own("gate_blocking", "gate, evaluator, metric, verdict")}))
        .with_panel(table("Share of rows", trust).unit("percentunit"))
        .with_panel(table("Requests", {"Requests": own("requests", "kind")}).span(12))
        .with_panel(table("Tokens", {"Tokens": own("tokens", "role, kind")}).span(12))
        .with_panel(
            graph("Progress of the stage", {"done": own("run_progress_ratio")}, "percentunit").span(24)
        )
    )


def fleet() -> Dashboard:
    chosen = f"and on (namespace, run) evalrun_run_info{{{FLEETS}}}"
    gpu_time = of_runs("evalrun_gpu_seconds")
    tokens = "sum by (namespace, fleet) ({})".format(of_runs("evalrun_tokens", f"{RUN}, role, kind"))
    unready = of_runs("evalrun_run_reason and on (namespace, run) evalrun_run_ready == 0", f"{RUN}, reason")
    states = f"max by (namespace, fleet, state) (evalrun_fleet_runs{{{FLEETS}}})"
    buckets = "sum by (le) (rate(evalrun_reconcile_duration_seconds_bucket[$__rate_interval]))"
    errors = "sum(rate(evalrun_reconcile_errors_total[$__rate_interval]))"
    cost = {"GPU seconds": f"sum by (namespace, fleet) ({gpu_time})", "Tokens": tokens}
    return (
        over_fleets("fleet", "Fleet health and cost")
        .with_panel(number("Runs", f"count(evalrun_run_info{{{FLEETS}}})"))
        .with_panel(number("Blocking gates", f"sum(evalrun_gate_blocking {chosen})"))
        .with_panel(number("Requests reused", reuse(chosen), unit="percentunit"))
        .with_panel(number("GPU time", f"sum({gpu_time})", unit="s"))
        .with_panel(graph("Runs by phase", {"{{phase}}": f"sum by (phase) (evalrun_run_phase {chosen})"}))
        .with_panel(graph("Runs of each fleet", {"{{namespace}}/{{fleet}}: {{state}}": f"{states} > 0"}))
        .with_panel(table("Runs that are not Ready", {"Count": unready}))
        .with_panel(table("Cost of the present runs", cost, sort_by="GPU seconds"))
        .with_panel(graph("Reconcile time", {"95th percentile": f"histogram_quantile(0.95, {buckets})"}, "s"))
        .with_panel(graph("Reconcile errors", {"errors": errors}, "ops"))
    )


def files() -> dict[str, str]:
    boards = (make().build() for make in (leaderboard, scores, run, fleet))
    return {f"{each.uid}.json": json.dumps(each, cls=JSONEncoder, indent=2) + "\n" for each in boards}


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
