"""Observes a run, decides, acts, and writes status once."""

import dataclasses
from collections.abc import Iterator
from datetime import UTC, datetime

from evalrun_api.fleet.status import FLEET_ANNOTATION
from evalrun_api.reports import Spent
from evalrun_api.workload import Resources
from evalrun_operator import conditions
from evalrun_operator.objects import STAGE_LABEL, Json, ObjectKey
from evalrun_operator.run import lifetime
from evalrun_operator.run.observed import ObservedPod, condition
from evalrun_operator.run.observer import observe
from evalrun_operator.run.reconcile import RunDecision, decide
from evalrun_operator.run.resource import Run
from evalrun_operator.run.status import with_state
from evalrun_operator.runtime.base_controller import BaseController
from evalrun_operator.runtime.kube import RUNS
from evalrun_operator.runtime.metrics import Reading, Series

# The run, its Jobs, its pods and the status. Each pod's log comes on top.
_REQUESTS_OF_A_POLL = 4
_ACKNOWLEDGED = conditions.State("Pending", "Pending", "Waiting for the operator, which has many new runs")


class RunController(BaseController):
    _kind = RUNS

    def _record(self, body: Json) -> None:
        fleet = body["metadata"].get("annotations", {}).get(FLEET_ANNOTATION, "")
        self._metrics.record(ObjectKey.of(body), Run(body).status, fleet)

    async def acknowledge(self, key: ObjectKey) -> None:
        """A first status and no more: the cheap part, for when many runs arrive at once."""
        body = await self._kube.get(RUNS, *key)
        if body and (run := Run(body)).status.phase is None:
            await self._write_status(run, with_state(run, run.status, _ACKNOWLEDGED, None, datetime.now(UTC)))

    async def _act(self, body: Json) -> RunDecision:
        run = Run(body)
        observed, now = await observe(self._kube, run), datetime.now(UTC)
        fleet = body["metadata"].get("annotations", {}).get(FLEET_ANNOTATION, "")
        for pod in observed.pods:
            for reading in readings(pod, run.status.execution_id, now):
                self._metrics.counters.add(run.key.namespace, fleet, reading, now)
        decision = decide(run, observed, self._runner, now)
        for name in decision.delete:
            await self._delete_job(run.key.namespace, name)
        # A stage's Job that is refused may fail the run, which then wants the Job that notifies.
        while decision.create and (refusal := await self._create_job(run.key.namespace, decision.create)):
            if decision.status.notification:
                observed = dataclasses.replace(observed, notify_refusal=refusal)
            else:
                observed = dataclasses.replace(observed, refusal=refusal)
            decision = decide(run, observed, self._runner, now)
        return self._paced(run, decision, len(observed.pods), now)

    def _paced(self, run: Run, decision: RunDecision, pods: int, now: datetime) -> RunDecision:
        if not decision.state.is_active or not decision.again_in:
            self._polls.forget(run.key)
            return decision
        pause = self._polls.pause(run.key, decision.again_in, _REQUESTS_OF_A_POLL + pods)
        left = lifetime.seconds_to_deadline(run, decision.status, now)
        return dataclasses.replace(decision, again_in=pause if left is None else min(pause, left))


def readings(pod: ObservedPod, execution_id: str | None, now: datetime) -> Iterator[Reading]:
    """What a run's pods have spent, by their reports and their timestamps.

    Runs that share a pod each see its start, which so counts once, and only their own reports.
    """
    metadata = pod.body["metadata"]
    created_at = datetime.fromisoformat(metadata["creationTimestamp"])
    gpus = Resources(limits=pod.container.get("resources", {}).get("limits", {})).gpus
    if gpus and (seconds := _seconds_before_its_start(pod, now)) is not None:
        yield Reading(metadata["uid"], created_at, {("gpu_seconds", "starting"): gpus * seconds})
    if spent := pod.last_report(Spent):
        role = "judge" if metadata["labels"].get(STAGE_LABEL) == "judge" else "model"
        totals: dict[Series, float] = {("gpu_seconds", name): held for name, held in spent.gpu_time}
        totals |= {("tokens", role, kind): count for kind, count in spent.tokens}
        yield Reading(f"{metadata['uid']} {execution_id}", created_at, totals)


def _seconds_before_its_start(pod: ObservedPod, now: datetime) -> float | None:
    """The scheduler has set the GPUs aside while the node pulls the image."""
    scheduled = condition(pod.body, "PodScheduled")
    started_at = (pod.state("running") or pod.state("terminated")).get("startedAt")
    if not scheduled or not (started_at or pod.phase == "Pending"):
        return None
    end = datetime.fromisoformat(started_at) if started_at else now
    return max(0.0, (end - datetime.fromisoformat(scheduled["lastTransitionTime"])).total_seconds())
