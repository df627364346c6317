"""Running a manifest on this machine: the same stages as on a cluster, one after another.

The stages are imported late, while infer's process imports its engine.
"""

import contextlib
import json
import logging
import os
import shutil
import subprocess
import uuid
from collections.abc import Callable

from evalrun import engines
from evalrun.core.errors import RunFailed
from evalrun.launch import joint_caps, stage_process, suites
from evalrun.launch.stage_process import RunStage
from evalrun.plan import origins
from evalrun.plan.execution import Execution, InMemory, Reporter
from evalrun.results.reader import SUMMARY_FILE
from evalrun.stages import failures
from evalrun.storage import NotFound, uris
from evalrun_api import reports
from evalrun_api.execution import execution_id
from evalrun_api.model import Model
from evalrun_api.spec import EvalRun
from evalrun_api.summary import Summary
from evalrun_api.workload import Resources, Stage, Stages

Watch = Callable[[reports.StageName], Reporter]
_STARTED_FILE = "started.json"

log = logging.getLogger(__name__)


def run(
    manifest: EvalRun, watch: Watch, run_stage: RunStage | None = None, in_memory: InMemory | None = None
) -> Summary:
    """`watch` is called as each stage begins, and gives the receiver of its reports."""
    report = watch("prepare")
    execution, uid = resumed_or_new(for_this_machine(manifest), in_memory, to_run=True)
    execution = origins.settle(execution)
    with contextlib.nullcontext(run_stage) if run_stage else stage_process.ahead_of_prepare(execution) as run:
        planned = _prepare(execution, uid)
        report(planned)
        with failures.recorded(execution):
            return _finish_with_repairs(execution, planned, watch, run)


def _prepare(execution: Execution, uid: str) -> reports.Planned:
    from evalrun.stages import prepare

    # Planned afresh even when resuming, so that a corrected file counts. Stored responses still serve.
    planned = prepare.write_plan(execution, scores_here=True)
    origins.record(execution)
    started = json.dumps({"formatVersion": 1, "uid": uid, "executionId": execution.id})
    execution.storage.write(uris.join(execution.run_folder, _STARTED_FILE), started.encode())
    return planned


def _finish_with_repairs(
    execution: Execution, planned: reports.Planned, watch: Watch, run_stage: RunStage
) -> Summary:
    from evalrun.stages import prepare

    for _ in range(reports.MOST_REPAIRS):
        try:
            return _finish(execution, planned, watch, run_stage)
        except RunFailed as error:
            if error.reason not in (reports.ENGINE_STALLED, reports.RESPONSES_MISSING):
                raise
            log.info("%s Trying again.", error)
        planned = prepare.still_needed(execution)
    return _finish(execution, planned, watch, run_stage)


def _finish(execution: Execution, planned: reports.Planned, watch: Watch, run_stage: RunStage) -> Summary:
    from evalrun.stages import score

    if planned.missing:
        run_stage("infer", execution, watch("infer"))
    if planned.judge_engine:
        run_stage("judge", execution, watch("judge"))
    return score.run(execution, watch("score"))


def for_this_machine(manifest: EvalRun) -> EvalRun:
    """The cluster's resources give way to what is here: one GPU, if there is one."""
    manifest, has_gpu = suites.expanded(manifest), _has_gpu()
    resources = Resources(limits={"nvidia.com/gpu": 1} if has_gpu else {})

    def local(model: Model | None) -> Model | None:
        return model and engines.with_installed_engine(model, int(has_gpu))

    changes = {
        "model": local(manifest.spec.model),
        "judge": local(manifest.spec.judge),
        "resources": resources,
        "nodes": 1,
        "stages": Stages(judge=Stage(resources=resources)),
    }
    return manifest.model_copy(update={"spec": manifest.spec.model_copy(update=changes)})


def _has_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return False
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout.startswith(b"GPU")


def resumed_or_new(
    manifest: EvalRun, in_memory: InMemory | None = None, to_run: bool = False
) -> tuple[Execution, str]:
    """A file has no UID, so one is made up, and kept for as long as its execution is unfinished."""
    uid = uuid.uuid4().hex
    new = Execution(manifest, execution_id(uid, manifest.spec), in_memory=in_memory)
    if in_memory:  # an equal spec does not make it the same model
        return new, uid
    earlier_uid = ""
    with contextlib.suppress(NotFound, ValueError, KeyError):
        started = json.loads(new.storage.read(uris.join(new.run_folder, _STARTED_FILE)))
        earlier_uid = started["uid"]
        earlier = Execution(manifest, execution_id(earlier_uid, manifest.spec))
        if earlier.id == started["executionId"] and not new.storage.exists(earlier.uri(SUMMARY_FILE)):
            return earlier, earlier_uid
    if to_run:
        uid = joint_caps.agreed_uid(new, uid, earlier_uid)
    return Execution(manifest, execution_id(uid, manifest.spec)), uid
