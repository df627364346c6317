"""Observes a run, decides, acts, and writes status once."""

import dataclasses
import logging
from datetime import UTC, datetime

from evalrun_api.crd import PLURAL
from evalrun_operator import conditions
from evalrun_operator.conditions import Standing
from evalrun_operator.config import Runner
from evalrun_operator.jobs import StageJob
from evalrun_operator.kube import ApiError, Kube, path
from evalrun_operator.metrics import Metrics
from evalrun_operator.observed import Refusal
from evalrun_operator.observing import observe
from evalrun_operator.reconcile import Decision, decide
from evalrun_operator.runs import Run, RunKey

POLL_SECONDS = 3.0

# A version that no run has, so that the resync also ends the series of a run that vanished early.
_NOT_RECONCILED = ""
_PERMANENT_REFUSALS = {400, 413, 422}
_FORBIDDEN, _CONFLICT, _NOT_FOUND = 403, 409, 404

log = logging.getLogger(__name__)


class Controller:
    def __init__(self, kube: Kube, runner: Runner, metrics: Metrics) -> None:
        self._kube, self._runner, self._metrics = kube, runner, metrics
        self._versions: dict[RunKey, str] = {}

    async def load(self) -> None:
        """Before the first scrape: a series that one scrape lacks ends, and its alert resolves."""
        async for body in self._kube.items(path(None, PLURAL)):
            self._record(Run(body))
            self._versions[RunKey.of(body)] = _NOT_RECONCILED

    def _record(self, run: Run) -> None:
        self._metrics.record(run.key, run.status, run.body["metadata"].get("labels"))

    async def out_of_date(self) -> set[RunKey]:
        """Runs that came, changed or went since they were last reconciled: what a deaf watch would miss."""
        listed = {
            RunKey.of(body): body["metadata"]["resourceVersion"]
            async for body in self._kube.items(path(None, PLURAL))
        }
        return {key for key, _ in listed.items() ^ self._versions.items()}

    async def reconcile(self, key: RunKey) -> float | None:
        """Returns the seconds after which to look again: progress shows in logs, which no watch reports."""
        body = await self._kube.get(path(key.namespace, PLURAL, key.name))
        if body is None or "deletionTimestamp" in body["metadata"]:
            self._versions.pop(key, None)
            self._metrics.forget(key)
            return None
        run = Run(body)
        self._record(run)
        self._versions.setdefault(key, _NOT_RECONCILED)
        decision = await self._act(run)
        if decision.status != run.status:
            if (written := await self._write_status(run, decision)) is None:
                return 0
            self._record(written)
            await self._announce(run, decision.standing)
            run = written
        self._versions[key] = run.body["metadata"]["resourceVersion"]
        return POLL_SECONDS if decision.standing.is_active else decision.clean_up_in

    async def _act(self, run: Run) -> Decision:
        observed, now = await observe(self._kube, run), datetime.now(UTC)
        decision = decide(run, observed, self._runner, now)
        for name in decision.delete:
            await self._delete(run.key.namespace, name)
        if decision.create and (refusal := await self._create(run.key.namespace, decision.create)):
            return decide(run, dataclasses.replace(observed, refusal=refusal), self._runner, now)
        return decision

    async def _create(self, namespace: str, wanted: StageJob) -> Refusal | None:
        try:
            await self._kube.create(path(namespace, "configmaps"), wanted.config_map)
            await self._kube.create(path(namespace, "jobs"), wanted.job)
        except ApiError as error:
            if error.status not in (_FORBIDDEN, *_PERMANENT_REFUSALS):
                raise
            if permanent := error.status in _PERMANENT_REFUSALS:
                await self._delete(namespace, wanted.name)
            return Refusal(error.message, permanent)
        return None

    async def _delete(self, namespace: str, name: str) -> None:
        """The Job goes last: while it is there, an interrupted deletion is taken up again."""
        for plural in ("configmaps", "jobs"):
            await self._kube.delete(path(namespace, plural, name))

    async def _write_status(self, run: Run, decision: Decision) -> Run | None:
        """None when the run changed meanwhile, so that no status is ever written under another spec."""
        status = decision.status.model_dump(mode="json", exclude_defaults=True)
        url = path(run.key.namespace, PLURAL, run.key.name, "status")
        try:
            return Run(await self._kube.json("PUT", url, run.body | {"status": status}))
        except ApiError as error:
            if error.status not in (_CONFLICT, _NOT_FOUND):
                raise
        return None

    async def _announce(self, run: Run, standing: Standing) -> None:
        before = run.status.condition("Ready")
        if before and before.reason == standing.reason:
            return
        log.info("%s/%s: %s", *run.key, standing.reason)
        now = conditions.timestamp(datetime.now(UTC))
        event = {
            "metadata": {"generateName": f"{run.label}-"},
            "involvedObject": run.reference | {"namespace": run.key.namespace},
            "type": "Warning" if standing.is_trouble else "Normal",
            "reason": standing.reason,
            "message": standing.message,
            "source": {"component": "evalrun-operator"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        await self._kube.create(path(run.key.namespace, "events"), event)
