"""Observes a run, decides, acts, and writes status once."""

import dataclasses
from datetime import UTC, datetime

from evalrun_api.fleet.status import FLEET_ANNOTATION
from evalrun_operator import conditions
from evalrun_operator.objects import Json, ObjectKey
from evalrun_operator.run import lifetime, usage
from evalrun_operator.run.observer import observe
from evalrun_operator.run.reconcile import RunDecision, decide
from evalrun_operator.run.resource import Run
from evalrun_operator.run.status import with_state
from evalrun_operator.runtime.base_controller import BaseController
from evalrun_operator.runtime.kube import RUNS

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
            for reading in usage.readings(pod, run.status.execution_id, now):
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
