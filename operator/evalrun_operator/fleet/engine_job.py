"""The Job in which one engine serves several of a fleet's runs: an infer Job with a list of bookings."""

import copy
import json
from collections.abc import Sequence

from evalrun_api.booking import SHARE_STAGE, Booking
from evalrun_api.status import EvalRunStatus
from evalrun_api.workload import Pod
from evalrun_operator import objects
from evalrun_operator.config import Runner
from evalrun_operator.fleet.resource import Fleet
from evalrun_operator.objects import Json, StageJob
from evalrun_operator.run import booking, jobs, pods, sizing
from evalrun_operator.run.resource import Run

_RUNS_OWN = (objects.RUN_LABEL, objects.EXECUTION_LABEL, objects.NAME_ANNOTATION)


def kind(run: Run, runner: Runner) -> str:
    """Equal for runs that can share an engine and a pod, with its image and credentials."""
    plan = run.status.plan
    if run.status.stage != "infer" or not (plan and plan.architecture and booking.is_possible(run.spec)):
        return run.uid
    return objects.short_hash([plan.architecture, pods.pod_spec(run.spec, "infer", "", plan, runner)])


def for_runs(fleet: Fleet, runs: Sequence[Run], runner: Runner) -> StageJob:
    tickets = {run.key.name: booking.ticket(run, run.status) for run in runs}
    name = jobs.job_name(fleet, "infer", list(tickets.items()))
    own = copy.deepcopy(jobs.stage_job(runs[0], "infer", _sized_for_all(runs), runner).job)
    shared, template = fleet.child_metadata(name), own["spec"]["template"]
    shared["labels"][objects.UID_LABEL] = fleet.uid
    shared["annotations"][objects.BOOKINGS_ANNOTATION] = json.dumps(tickets)
    template["metadata"] = _marks(template["metadata"], shared)
    template["spec"]["containers"][0]["command"][1] = SHARE_STAGE
    for volume in template["spec"]["volumes"]:
        if volume["name"] == pods.MANIFEST_VOLUME:
            volume["configMap"]["name"] = name
    metadata = shared | _marks(own["metadata"], shared)
    # A second try would only die at the same checkpoint. The fleet takes that one out instead.
    job = own | {"metadata": metadata, "spec": own["spec"] | {"backoffLimit": 0}}
    return StageJob(name, job, jobs.config_map(shared, _bookings(runs, template["spec"])))


def _marks(own: Json, shared: Json) -> Json:
    return {
        part: {name: value for name, value in own[part].items() if name not in _RUNS_OWN} | shared[part]
        for part in ("labels", "annotations")
    }


def _sized_for_all(runs: Sequence[Run]) -> EvalRunStatus:
    """The disk holds the next checkpoint beside the present one."""
    status = runs[0].status
    sizes = [run.status.plan.size for run in runs if run.status.plan and run.status.plan.size]
    if not (status.plan and sizes):
        return status
    largest = max(sizes, key=lambda size: size.weight_bytes + size.kv_cache_bytes)
    size = largest.model_copy(update={"download_bytes": 2 * max(each.download_bytes for each in sizes)})
    return status.model_copy(update={"plan": status.plan.model_copy(update={"size": size})})


def _bookings(runs: Sequence[Run], pod: Json) -> str:
    upcoming = [*(run.spec.model for run in runs[1:]), None]
    (container,) = pod["containers"]
    patched = Pod.model_construct(
        env=container["env"], volumes=pod["volumes"], volume_mounts=container["volumeMounts"]
    )
    owns_downloads = all(
        run.spec.model and sizing.downloads_to_the_node(patched, run.spec.model) for run in runs
    )
    bookings = (
        Booking(
            run=run.manifest,
            execution_id=str(run.status.execution_id),
            upcoming=model,
            owns_downloads=owns_downloads,
        )
        for run, model in zip(runs, upcoming, strict=True)
    )
    return "".join(each.model_dump_json(exclude_defaults=True) + "\n" for each in bookings)
