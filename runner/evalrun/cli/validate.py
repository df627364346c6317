"""`evalrun validate`."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

from evalrun.cli import fleet
from evalrun.core.errors import Unavailable
from evalrun.launch import local, manifest
from evalrun.plan import detectable_drop
from evalrun.plan import format as plans
from evalrun.plan.draft import Draft, draft
from evalrun.plan.execution import Execution
from evalrun.results import formatting
from evalrun.stages.scoring import provenance
from evalrun.tasks.rows.row import Row
from evalrun_api.fleet.spec import EvalFleet
from evalrun_api.spec import EvalRun

log = logging.getLogger(__name__)
# A manifest is often checked where its model is out of reach, or before the model exists.
_OUT_OF_REACH = ("ModelNotFound", "AccessDenied", "BucketNotFound")
_FORMS = {"chat": "chat form", "plain": "plain text"}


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
        found = detectable_drop.describe(
            gate, metric, (Row(**fields) for fields in lines), len(gates), is_sample
        )
        yield formatting.inert(f"Gate {formatting.subject(gate)}: {found}")
