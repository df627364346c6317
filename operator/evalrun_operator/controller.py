"""Observes a run, decides, acts, and writes status once."""

import dataclasses
from datetime import UTC, datetime

from evalrun_api.crd import PLURAL
from evalrun_operator.acting import NOT_RECONCILED, Acting
from evalrun_operator.config import Runner
from evalrun_operator.kube import Kube, path
from evalrun_operator.metrics import Metrics
from evalrun_operator.observing import observe
from evalrun_operator.reconcile import Decision, decide
from evalrun_operator.runs import Run, RunKey

POLL_SECONDS = 3.0


class Controller(Acting):
    def __init__(self, kube: Kube, runner: Runner, metrics: Metrics) -> None:
        super().__init__(kube, PLURAL)
        self._runner, self._metrics = runner, metrics

    async def load(self) -> None:
        """Before the first scrape: a series that one scrape lacks ends, and its alert resolves."""
        async for body in self._kube.items(path(None, PLURAL)):
            self._record(Run(body))
            self._versions[RunKey.of(body)] = NOT_RECONCILED

    def _record(self, run: Run) -> None:
        self._metrics.record(run.key, run.status, run.body["metadata"].get("labels"))

    async def reconcile(self, key: RunKey) -> float | None:
        """Returns the seconds after which to look again: progress shows in logs, which no watch reports."""
        body = await self._kube.get(path(key.namespace, PLURAL, key.name))
        if body is None or "deletionTimestamp" in body["metadata"]:
            self._versions.pop(key, None)
            self._metrics.forget(key)
            return None
        run = Run(body)
        self._record(run)
        self._versions.setdefault(key, NOT_RECONCILED)
        decision = await self._act(run)
        if decision.status != run.status:
            if (body := await self._write_status(run, decision.status)) is None:
                return 0
            written = Run(body)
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
