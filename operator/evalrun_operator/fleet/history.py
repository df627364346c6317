"""Which checkpoints keep their runs. The record of taken steps is never touched here."""

from collections.abc import Mapping

from evalrun_api.fleet.checkpoints import CheckpointsStatus
from evalrun_api.fleet.expansion import Expansion
from evalrun_api.fleet.standings import Standing, baseline_step
from evalrun_operator.fleet.resource import Fleet
from evalrun_operator.run.resource import Run


def standings(runs: Mapping[str, Run]) -> dict[str, Standing]:
    return {
        name: Standing(
            run.ended == "Succeeded", run.is_blocked or run.status.stopped_early, run.status.scores
        )
        for name, run in runs.items()
        if run.ended
    }


def trimmed(fleet: Fleet, record: CheckpointsStatus, runs: Mapping[str, Run]) -> CheckpointsStatus:
    """A run goes only after status says that it ended, so one that is missing is never made again."""
    expansion = Expansion(fleet.manifest, record, ended=standings(runs))
    name = expansion.checkpoint_run
    ended = {each.step: run for each in record.current if each.ended and (run := runs.get(name(each.step)))}
    ended = {step: run for step, run in ended.items() if run.ended}
    expired = _past_limits(fleet, ended) - _baselines(fleet, ended, runs)
    unfit = {*record.unfit, *(step for step in expired if not expansion.ended[name(step)].is_fit)}
    current = []
    for each in record.current:
        run = runs.get(name(each.step))
        if each.step in expired or (each.ended and run is None):
            continue
        labels = each.evaluators or [evaluator.label for evaluator in fleet.spec.template.evaluators]
        has_ended = run is not None and bool(run.ended) and (each.ended or set(labels) <= _labels(run))
        if run and has_ended and not each.ended and run.ended == "Succeeded":
            # It may have been scored before the fleet saw that its baseline should be another step.
            has_ended = run.spec.baseline_runs == expansion.of_step(each.step).spec.baseline_runs
        current.append(each.model_copy(update={"ended": has_ended}))
    return record.model_copy(update={"current": current, "unfit": sorted(unfit & {*record.taken})})


def _past_limits(fleet: Fleet, ended: Mapping[int, Run]) -> set[int]:
    ready = sorted(step for step, run in ended.items() if run.ended == "Succeeded" and not run.is_blocked)
    others = sorted(ended.keys() - set(ready))
    spec = fleet.spec
    return {*ready[: -spec.successful_runs_history_limit], *others[: -spec.failed_runs_history_limit]}


def _baselines(fleet: Fleet, ended: Mapping[int, Run], runs: Mapping[str, Run]) -> set[int]:
    """Runs that another is still to be compared with, and those that the next checkpoint may be."""
    awaited = {name for run in runs.values() if not run.ended for name in run.spec.baseline_runs}
    by_run = standings(runs)
    steps = {step: by_run[run.key.name] for step, run in sorted(ended.items())}
    latest = {label: step for step, each in steps.items() if each.is_fit for label in _labels(ended[step])}
    gates = (gate for gate in fleet.spec.template.gates if gate.baseline and gate.baseline.best_checkpoint)
    best = (step for gate in gates if (step := baseline_step(gate, steps)) is not None)
    return {*latest.values(), *best, *(step for step, run in ended.items() if run.key.name in awaited)}


def _labels(run: Run) -> set[str]:
    return {evaluator["label"] for evaluator in run.body["spec"]["evaluators"]}
