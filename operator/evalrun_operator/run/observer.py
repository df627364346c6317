"""Reads a run's Jobs, pods, logs and warnings."""

import asyncio
import dataclasses
import logging

from evalrun_api import reports
from evalrun_operator.objects import UID_LABEL, CustomResource, Json
from evalrun_operator.run import booking
from evalrun_operator.run.observed import Observed, ObservedPod, condition
from evalrun_operator.run.pods import CONTAINER
from evalrun_operator.run.resource import Run
from evalrun_operator.runtime.kube import EVENTS, JOBS, PODS, RUNS, ApiError, Kube

_LOG_LINES = {"Running": 100, "Succeeded": 2000, "Failed": 500}
# It travels in a ConfigMap, beside the manifest.
_KEPT_CHARACTERS = 50_000
_LOG_BYTES = 8 * 2**20
_LOG_SECONDS = 10
_BLOCKING_WARNINGS = {"FailedCreate", "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"}
# Otherwise a list by label may decode the whole namespace from etcd. What the cache still lacks is
# followed by a watch event, and a Job's name is fixed, so a stale answer only costs a second look.
_FROM_CACHE = {"resource_version": "0"}

log = logging.getLogger(__name__)


async def observe(kube: Kube, run: Run) -> Observed:
    if (notification := run.status.notification) and not notification.done and run.ended:
        # Not from the cache: this Job is never made twice, so one that seems gone is given up.
        return await observe_jobs(kube, run, notification.job, str(run.status.execution_id))
    followed = None if run.status.phase in ("Succeeded", "Failed") else run.status.job
    observed = await observe_jobs(kube, run, followed, str(run.status.execution_id), **_FROM_CACHE)
    name, fleet = booking.assignment(run), booking.fleet_of(run)
    if fleet and name not in (None, booking.UNASSIGNED) and run.status.stage == "infer" and not run.ended:
        shared = await observe_jobs(kube, fleet, name, str(run.status.execution_id), **_FROM_CACHE)
        observed = dataclasses.replace(shared, jobs=observed.jobs, shared_job=shared.job(name))
    return observed if run.ended else dataclasses.replace(observed, baselines=await _baselines(kube, run))


async def _baselines(kube: Kube, run: Run) -> dict[str, Run]:
    names = {gate.get("baseline", {}).get("run") for gate in run.body["spec"].get("gates", [])} - {None}
    bodies = {name: await kube.get(RUNS, run.key.namespace, name) for name in names}
    return {name: Run(body) for name, body in bodies.items() if body}


async def observe_jobs(
    kube: Kube, run: CustomResource, followed: str | None, marker: str, **query: str
) -> Observed:
    """All its Jobs, and the pods of the one that is `followed`, with their reports that bear `marker`."""
    namespace = run.key.namespace
    listed = kube.items(JOBS, namespace, label_selector=f"{UID_LABEL}={run.uid}", **query)
    jobs = [job async for job in listed]
    job = Observed(jobs).job(followed)
    if job is None:
        return Observed(jobs)
    if condition(job, "Complete") or condition(job, "Failed"):
        query = {}  # how its pods ended is read once, and recorded for good
    selector = f"batch.kubernetes.io/controller-uid={job['metadata']['uid']}"
    bodies = [body async for body in kube.items(PODS, namespace, label_selector=selector, **query)]
    bodies.sort(key=lambda body: body["metadata"]["creationTimestamp"])
    pods = await asyncio.gather(*(_with_reports(kube, run, ObservedPod(body), marker) for body in bodies))
    return Observed(jobs, pods, await _warning(kube, job, pods))


async def _with_reports(kube: Kube, run: CustomResource, pod: ObservedPod, marker: str) -> ObservedPod:
    if pod.phase not in _LOG_LINES:
        return pod
    try:
        async with asyncio.timeout(_LOG_SECONDS):
            data = await kube.log(
                run.key.namespace,
                pod.name,
                container=CONTAINER,
                tailLines=_LOG_LINES[pod.phase],
                limitBytes=_LOG_BYTES,
            )
    except (ApiError, TimeoutError) as error:  # a node may be gone; reconcile decides how long to wait
        log.warning("cannot read the log of %s/%s: %r", run.key.namespace, pod.name, error)
        return pod
    text = data.decode(errors="replace")
    kept = text[-_KEPT_CHARACTERS:] if pod.phase == "Failed" else ""
    return ObservedPod(pod.body, reports.decode(marker, text.split("\n")), kept)


async def _warning(kube: Kube, job: Json, pods: list[ObservedPod]) -> Json | None:
    """A refused pod and a volume that will not mount show nowhere but in Events."""
    lacks_pods = len({pod.shard for pod in pods}) < job["spec"]["completions"]
    starting = (pod.body for pod in pods if pod.phase == "Pending" and pod.has_node)
    subject = job if lacks_pods else next(starting, None)
    # Events have no cache, so none are asked for before the Job controller or a kubelet can have made one.
    if subject is None or "startTime" not in job["status"]:
        return None
    selector = f"type=Warning,involvedObject.uid={subject['metadata']['uid']}"
    events = kube.items(EVENTS, job["metadata"]["namespace"], field_selector=selector)
    blocking = [event async for event in events if event.get("reason") in _BLOCKING_WARNINGS]
    return max(blocking, key=lambda event: event.get("lastTimestamp") or "", default=None)
