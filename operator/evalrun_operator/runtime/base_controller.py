"""What the controllers of runs and of fleets both do to the cluster."""

import logging
import random
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from http import HTTPStatus

from kubernetes.aio.dynamic.resource import Resource

from evalrun_api.base import Record
from evalrun_operator import conditions
from evalrun_operator.conditions import Decision, State
from evalrun_operator.config import Config
from evalrun_operator.objects import CustomResource, Json, ObjectKey, Refusal, StageJob
from evalrun_operator.runtime.kube import CONFIG_MAPS, EVENTS, JOBS, ApiError, Kube, ignoring
from evalrun_operator.runtime.metrics import Metrics

# A version that no run has, so that the resync also ends the series of a run that vanished early.
_NOT_RECONCILED = ""
_PERMANENT_REFUSALS = {
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
}
REFUSALS = {HTTPStatus.FORBIDDEN, *_PERMANENT_REFUSALS}

log = logging.getLogger(__name__)
_REQUESTS_PER_SECOND = 14.0


class BaseController(ABC):
    _kind: Resource

    def __init__(self, kube: Kube, config: Config, metrics: Metrics) -> None:
        self._kube, self._runner, self._metrics = kube, config.runner, metrics
        self._namespace = config.namespace
        self._versions: dict[ObjectKey, str] = {}
        self._polls = PollBudget()

    async def load(self) -> None:
        """Before the first scrape: a series that one scrape lacks ends, and its alert resolves."""
        async for body in self._kube.items(self._kind, self._namespace):
            self._remember(body)

    def _remember(self, body: Json) -> None:
        self._versions.setdefault(ObjectKey.of(body), _NOT_RECONCILED)
        self._record(body)

    @abstractmethod
    def _record(self, body: Json) -> None:
        """Hands the resource's status to the metrics."""

    @abstractmethod
    async def _act(self, body: Json) -> Decision:
        """Observes, decides, and carries out all of the decision but its status."""

    async def reconcile(self, key: ObjectKey) -> float | None:
        """Writes status once, at the end. Returns the seconds after which to look again."""
        body = await self._kube.get(self._kind, *key)
        if body is None or "deletionTimestamp" in body["metadata"]:
            self._versions.pop(key, None)
            self._polls.forget(key)
            self._metrics.forget(key, self._kind.kind)
            return None
        self._remember(body)
        resource, decision = CustomResource(body), await self._act(body)
        if decision.status != decision.status.model_validate(body.get("status", {})):
            if (body := await self._write_status(resource, decision.status)) is None:
                return 0
            self._remember(body)
            await self._emit_event(resource, decision.state)
        self._versions[key] = _NOT_RECONCILED if decision.resync else body["metadata"]["resourceVersion"]
        return decision.again_in

    async def out_of_date(self) -> set[ObjectKey]:
        """Those that came, changed or went since they were last reconciled: what a deaf watch would miss."""
        listed = {
            ObjectKey.of(body): body["metadata"]["resourceVersion"]
            async for body in self._kube.items(self._kind, self._namespace)
        }
        return {key for key, _ in listed.items() ^ self._versions.items()}

    async def _create_job(self, namespace: str, wanted: StageJob) -> Refusal | None:
        try:
            await self._kube.ensure(CONFIG_MAPS, namespace, wanted.config_map)
            await self._kube.ensure(JOBS, namespace, wanted.job)
        except ApiError as error:
            if error.status not in REFUSALS:
                raise
            if permanent := error.status in _PERMANENT_REFUSALS:
                await self._delete_job(namespace, wanted.name)
            return Refusal(error.message, permanent)
        return None

    async def _delete_job(self, namespace: str, name: str) -> None:
        """The Job goes last: while it is there, an interrupted deletion is taken up again."""
        for kind in (CONFIG_MAPS, JOBS):
            await self._kube.delete(kind, namespace, name)

    async def _write_status(self, resource: CustomResource, new: Record) -> Json | None:
        """None when the resource changed meanwhile, so that no status is ever written under another spec."""
        body = resource.body | {"status": new.model_dump(mode="json", exclude_defaults=True)}
        with ignoring(HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            return await self._kube.replace(self._kind.subresources["status"], body)
        return None

    async def _emit_event(self, resource: CustomResource, state: State) -> None:
        before = resource.condition("Ready")
        if before and before.reason == state.reason:
            return
        log.info("%s/%s: %s", *resource.key, state.reason)
        now = conditions.timestamp(datetime.now(UTC))
        event = {
            "metadata": {"generateName": f"{resource.label}-"},
            "involvedObject": resource.reference | {"namespace": resource.key.namespace},
            "type": "Warning" if state.has_problem else "Normal",
            "reason": state.reason,
            "message": state.message,
            "source": {"component": "evalrun-operator"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        await self._kube.ensure(EVENTS, resource.key.namespace, event)


class PollBudget:
    """Keeps the operator's polling within a rate, however many runs are active.

    Past the rate, every run's pause is stretched by the same factor.
    """

    def __init__(self) -> None:
        self._rates: dict[ObjectKey, float] = {}
        self._total = 0.0

    def pause(self, key: ObjectKey, wanted_seconds: float, requests: int) -> float:
        """`requests` is what one poll of this run takes."""
        self.forget(key)
        self._rates[key] = requests / wanted_seconds
        self._total += self._rates[key]
        if (stretch := self._total / _REQUESTS_PER_SECOND) <= 1:
            return wanted_seconds
        # Runs that were applied together would otherwise all be polled together.
        return wanted_seconds * max(1, stretch * random.uniform(0.5, 1.5))

    def forget(self, key: ObjectKey) -> None:
        self._total -= self._rates.pop(key, 0)
