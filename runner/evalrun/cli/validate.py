"""`evalrun validate`."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from evalrun.cli import fleet
from evalrun.core.errors import Unavailable
from evalrun.launch import local, manifest
from evalrun.plan import format as plans
from evalrun.plan.draft import Draft, draft
from evalrun.plan.execution import Execution
from evalrun.results import formatting, gates
from evalrun.stages.scoring import provenance
from evalrun.statistics import power
from evalrun.tasks.protocol import MetricInfo
from evalrun.tasks.rows.row import Row
from evalrun_api.fleet.spec import EvalFleet
from evalrun_api.gate import Gate
from evalrun_api.spec import EvalRun

log = logging.getLogger(__name__)
# A manifest is often checked where its model is out of reach, or before the model exists.
_OUT_OF_REACH = ("ModelNotFound", "AccessDenied", "BucketNotFound")
_FORMS = {"chat": "chat form", "plain": "plain text"}
_DISAGREEMENTS = (0.05, 0.2)


def main(file: Path) -> int:
    loaded = manifest.load_any(file)
    manifest.make_importable(file)
    requests = 0
    for run in fleet.runs_to_check(loaded) if isinstance(loaded, EvalFleet) else [loaded]:
        if run is not loaded:
            print(f"== {run.metadata.name if run.spec.step is None else 'each checkpoint'} ==")
        requests += _check(local.for_this_machine(run))
    print(f"{file} is valid: {requests} requests.")
    return 0


def _check(run: EvalRun) -> int:
    with tempfile.TemporaryDirectory() as folder:
        execution = Execution(run, "validate")
        drafted = draft(execution, Path(folder))
        about_gates = list(_detectable(execution, drafted, Path(folder)))
    for error in drafted.model_errors:
        if not isinstance(error, Unavailable) and error.reason not in _OUT_OF_REACH:
            raise error
        log.warning("%s\nThe model was not checked, and prompts are shown without its chat template.", error)
    if drafted.plan.model and not drafted.model_errors:
        forms = {_FORMS[provenance.prompt_form(drafted.plan, drafted.scorer(each))] for each in drafted.tasks}
        print(f"The model is asked in {' and in '.join(sorted(forms))}.")
    for label, planned in drafted.plan.evaluators.items():
        print(
            f"{label}: {planned.rows} rows, {planned.invalid} invalid; metrics: {', '.join(planned.metrics)}"
        )
        if planned.first_prompt is not None:
            print(f"--- first prompt ---\n{formatting.inert(planned.first_prompt)}\n--- end ---")
    for text in about_gates:
        print(text)
    return len(drafted.requests)


def _detectable(execution: Execution, drafted: Draft, folder: Path) -> Iterator[str]:
    gates = [gate for gate in execution.spec.gates if gate.baseline]
    for gate in (each for each in gates if each.evaluator in drafted.tasks):
        [metric] = (each for each in drafted.outlines[gate.evaluator].metrics if each.name == gate.metric)
        lines = plans.lines_at(execution.storage, str(folder / plans.rows_file(gate.evaluator)))
        is_sample = provenance.is_sample(drafted.plan, drafted.scorer(gate.evaluator))
        found = _detectable_drop(gate, metric, (Row(**fields) for fields in lines), len(gates), is_sample)
        yield formatting.inert(f"Gate {formatting.subject(gate)}: {found}")


def _detectable_drop(
    gate: Gate, metric: MetricInfo, rows: Iterable[Row], gates_in_all: int, is_sample: bool
) -> str:
    """What drop a gate's rows can detect, in words for `evalrun validate`.

    A cluster counts as one row, as if all its rows flipped together.
    """
    assert gate.max_drop is not None
    clusters = [
        row.cluster for row in rows if not row.error and gate.group in (None, row.group, *row.breakdowns)
    ]
    count, unit = (len(set(clusters)), "clusters") if any(clusters) else (len(clusters), "rows")
    if not count:
        return "no row is there to pair, so it will be inconclusive."
    if len(clusters) < gate.min_rows:
        return f"{len(clusters)} rows are fewer than minRows, so it will be inconclusive."
    if metric.aggregate.is_likelihood:
        return (
            f"what {count} {unit} can detect depends on how evenly their likelihoods change. "
            "`evalrun compare` on two earlier results shows the width of the interval."
        )
    lines = [f"{count} {unit}. For scores of 0 or 1, four times in five:"]
    for share in _DISAGREEMENTS:
        drop = power.detectable_drop(count, share, gate.max_drop, gates.FALSE_ALARMS / gates_in_all)
        line = f"  if {share:.0%} of the {unit} flip by chance, "
        line += f"a drop of {drop:.2g} fails the gate" if drop else "no drop is large enough to fail the gate"
        needed = power.strict_allowance(count, share) - (0 if gate.strict else gates.SLACK)
        if (gate.strict or is_sample) and needed > gate.max_drop:
            line += f"; equal models need a maxDrop of {min(needed, 1):.2g} to pass, not {gate.max_drop:g}"
        lines.append(line)
    return "\n".join(lines)
