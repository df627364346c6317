"""Observes a fleet, decides, acts, and writes status once."""

import contextlib
import dataclasses
from datetime import UTC, datetime
from http import HTTPStatus

from pydantic import ValidationError

from evalrun_api.fleet.status import FLEET_UID_LABEL
from evalrun_operator import defaults
from evalrun_operator.conditions import Problem
from evalrun_operator.fleet import paired_tests, scanner
from evalrun_operator.fleet.engines import Engines
from evalrun_operator.fleet.reconcile import FleetDecision, FleetObserved, decide
from evalrun_operator.fleet.resource import Fleet
from evalrun_operator.objects import Json, ObjectKey
from evalrun_operator.run import booking, diagnosis
from evalrun_operator.run.observed import Observed, ObservedPod, condition
from evalrun_operator.run.observer import observe_jobs
from evalrun_operator.run.resource import Run
from evalrun_operator.runtime.base_controller import REFUSALS, BaseController
from evalrun_operator.runtime.kube import FLEETS, PODS, RUNS, ApiError, ignoring


class FleetController(BaseController):
    _kind = FLEETS

    def _record(self, body: Json) -> None:
        self._metrics.record_fleet(ObjectKey.of(body), Fleet(body).status)

    async def _observe(self, fleet: Fleet) -> FleetObserved:
        bodies = self._kube.items(RUNS, fleet.key.namespace, label_selector=f"{FLEET_UID_LABEL}={fleet.uid}")
        runs = {body["metadata"]["name"]: Run(body) async for body in bodies}
        with contextlib.suppress(ValidationError):  # decide reports it
            followed = paired_tests.followed_job(fleet) or scanner.job_name(fleet)
            seen = await observe_jobs(self._kube, fleet, followed, fleet.uid)
            scans = dataclasses.replace(seen, jobs=[job for job in seen.jobs if not booking.tickets(job)])
            shared = [Observed([job], await self._pods(job)) for job in seen.jobs if booking.tickets(job)]
            return FleetObserved(runs, scans, shared_jobs=shared)
        return FleetObserved(runs, Observed())

    async def _pods(self, job: Json) -> list[ObservedPod]:
        if condition(job, "Complete") or condition(job, "Failed"):
            return []
        selector = f"batch.kubernetes.io/controller-uid={job['metadata']['uid']}"
        listed = self._kube.items(
            PODS, job["metadata"]["namespace"], label_selector=selector, resource_version="0"
        )
        bodies = sorted(
            [body async for body in listed], key=lambda body: body["metadata"]["creationTimestamp"]
        )
        return [ObservedPod(body) for body in bodies]

    async def _act(self, body: Json) -> FleetDecision:
        body, applied = defaults.for_fleet(body, self._runner.defaults_in(body["metadata"]["namespace"]))
        decision = await self._act_on(Fleet(body))
        return dataclasses.replace(decision, status=decision.status.model_copy(update={"defaults": applied}))

    async def _act_on(self, fleet: Fleet) -> FleetDecision:
        namespace, observed, now = fleet.key.namespace, await self._observe(fleet), datetime.now(UTC)
        decision = decide(fleet, observed, self._runner, now)
        for name in decision.delete_runs:
            await self._kube.delete(RUNS, namespace, name)
        for name in decision.delete_jobs:
            await self._delete_job(namespace, name)
        await self._share(namespace, decision.engines, observed)
        problems = [await self._write_run(namespace, run) for run in decision.write_runs]
        if decision.create_job and (refusal := await self._create_job(namespace, decision.create_job)):
            problems.append(diagnosis.refused("prepare", refusal))
        if problem := next(filter(None, problems), None):
            return decide(fleet, dataclasses.replace(observed, refusal=problem), self._runner, now)
        return decision

    async def _share(self, namespace: str, engines: Engines, observed: FleetObserved) -> None:
        for name, job in engines.assign.items():
            await self._assign(observed.runs[name], job)
        for name in engines.delete:
            await self._delete_job(namespace, name)
        for wanted in engines.create:
            if await self._create_job(namespace, wanted):  # a run's own Job may pass, or else shows why not
                await self._delete_job(namespace, wanted.name)
                await self._assign(observed.runs[next(iter(booking.tickets(wanted.job)))], None)

    async def _assign(self, run: Run, job: str | None) -> None:
        """A run that changed meanwhile brings the fleet back here."""
        with ignoring(HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            await self._kube.replace(RUNS, booking.assigned(run, job))

    async def _write_run(self, namespace: str, body: Json) -> Problem | None:
        """A run that changed meanwhile raises, so that no run is updated ahead of its baseline."""
        name, is_new = body["metadata"]["name"], "resourceVersion" not in body["metadata"]
        try:
            if is_new:
                await self._kube.create(RUNS, namespace, body)
            else:
                await self._kube.replace(RUNS, body)
        except ApiError as error:
            if error.status not in REFUSALS and not (is_new and error.status == HTTPStatus.CONFLICT):
                raise
            return Problem("RunRefused", f"The cluster refuses the EvalRun {name}: {error.message}")
        return None
