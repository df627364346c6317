"""`evalrun validate`."""

import logging
import tempfile
from pathlib import Path

from evalrun import local, manifest
from evalrun.cli import fleet
from evalrun.errors import Unavailable
from evalrun.execution import Execution
from evalrun.planning.draft import draft
from evalrun.results import wording
from evalrun_api.fleet import EvalFleet
from evalrun_api.spec import EvalRun

log = logging.getLogger(__name__)
# A manifest is often checked where its model is out of reach, or before the model exists.
_OUT_OF_REACH = ("ModelNotFound", "AccessDenied", "BucketNotFound")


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
        drafted = draft(Execution(run, "validate"), Path(folder))
    for error in drafted.model_errors:
        if not isinstance(error, Unavailable) and error.reason not in _OUT_OF_REACH:
            raise error
        log.warning("%s\nThe model was not checked, and prompts are shown without its chat template.", error)
    for label, planned in drafted.plan.evaluators.items():
        print(
            f"{label}: {planned.rows} rows, {planned.invalid} invalid; metrics: {', '.join(planned.metrics)}"
        )
        if planned.first_prompt is not None:
            print(f"--- first prompt ---\n{wording.inert(planned.first_prompt)}\n--- end ---")
    return len(drafted.requests)
