"""Reads a run's Jobs, pods, logs and warnings. Always from the API server, so nothing is stale."""

import asyncio
import dataclasses
import logging

from evalrun_api import reports
from evalrun_api.crd import PLURAL
from evalrun_operator.kube import ApiError, Kube, path
from evalrun_operator.observed import Observed, Pod
from evalrun_operator.pods import CONTAINER
from evalrun_operator.runs import UID_LABEL, Json, Resource, Run

_LOG_LINES = {"Running": 100, "Succeeded": 2000}
_LOG_BYTES = 8 * 2**20
_LOG_SECONDS = 10
_BLOCKING_WARNINGS = {"FailedCreate", "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"}

log = logging.getLogger(__name__)


async def observe(kube: Kube, run: Run) -> Observed:
    followed = None if run.status.phase in ("Succeeded", "Failed") else run.status.job
    observed = await observe_jobs(kube, run, followed, str(run.status.execution_id))
    return observed if run.ended else dataclasses.replace(observed, baselines=await _baselines(kube, run))


async def _baselines(kube: Kube, run: Run) -> dict[str, Run]:
    names = {gate.get("baseline", {}).get("run") for gate in run.body["spec"].get("gates", [])} - {None}
    bodies = {name: await kube.get(path(run.key.namespace, PLURAL, name)) for name in names}
    return {name: Run(body) for name, body in bodies.items() if body}


async def observe_jobs(kube: Kube, run: Resource, followed: str | None, marker: str) -> Observed:
    """All its Jobs, and the pods of the one that is `followed`, with their reports that bear `marker`."""
    namespace = run.key.namespace
    jobs = [job async for job in kube.items(path(namespace, "jobs"), labelSelector=f"{UID_LABEL}={run.uid}")]
    job = Observed(jobs).job(followed)
    if job is None:
        return Observed(jobs)
    selector = f"batch.kubernetes.io/controller-uid={job['metadata']['uid']}"
    bodies = [body async for body in kube.items(path(namespace, "pods"), labelSelector=selector)]
    bodies.sort(key=lambda body: body["metadata"]["creationTimestamp"])
    pods = await asyncio.gather(*(_with_reports(kube, run, Pod(body), marker) for body in bodies))
    return Observed(jobs, pods, await _warning(kube, job, pods))


async def _with_reports(kube: Kube, run: Resource, pod: Pod, marker: str) -> Pod:
    if pod.phase not in _LOG_LINES:
        return pod
    url = path(run.key.namespace, "pods", pod.name, "log")
    try:
        async with asyncio.timeout(_LOG_SECONDS):
            data = await kube.request(
                "GET", url, container=CONTAINER, tailLines=_LOG_LINES[pod.phase], limitBytes=_LOG_BYTES
            )
    except (ApiError, TimeoutError) as error:  # a node may be gone; reconcile decides how long to wait
        log.warning("cannot read the log of %s/%s: %r", run.key.namespace, pod.name, error)
        return pod
    return Pod(pod.body, reports.decode(marker, data.decode(errors="replace").split("\n")))


async def _warning(kube: Kube, job: Json, pods: list[Pod]) -> Json | None:
    """A refused pod and a volume that will not mount show nowhere but in Events."""
    lacks_pods = len({pod.shard for pod in pods}) < job["spec"]["completions"]
    subject = job if lacks_pods else next((pod.body for pod in pods if pod.phase == "Pending"), None)
    if subject is None:
        return None
    selector = f"type=Warning,involvedObject.uid={subject['metadata']['uid']}"
    events = kube.items(path(job["metadata"]["namespace"], "events"), fieldSelector=selector)
    blocking = [event async for event in events if event.get("reason") in _BLOCKING_WARNINGS]
    return max(blocking, key=lambda event: event.get("lastTimestamp") or "", default=None)
