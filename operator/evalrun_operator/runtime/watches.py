"""kopf's part: it watches runs, Jobs and pods, and names the run that each change concerns.

Only event handlers are used. kopf's other kinds add finalizers or annotations to a run.
"""

import asyncio
import json
import threading
from collections.abc import Callable
from typing import Any, Literal

import kopf

from evalrun_api.base import GROUP, VERSION
from evalrun_api.crd import FLEET_PLURAL, PLURAL
from evalrun_api.fleet.status import FLEET_ANNOTATION
from evalrun_operator.objects import (
    BOOKINGS_ANNOTATION,
    NAME_ANNOTATION,
    UID_LABEL,
    Json,
    ObjectKey,
    short_hash,
)

_CHILDREN = (("batch", "v1", "jobs"), ("", "v1", "pods"))
Change = Literal["new", "urgent", "routine"]
"""A routine one can start no Job and end no run, so under load it waits for the others."""

_WRITTEN_AT_EACH_POLL = {"progress", "progressedAt", "display"}


class RunChanges:
    def __init__(self) -> None:
        self._last: dict[ObjectKey, str] = {}

    def of(self, body: Json, is_deleted: bool) -> Change | None:
        """None where only the progress moved: the operator wrote that itself."""
        key, metadata, status = ObjectKey.of(body), body["metadata"], body.get("status", {})
        if is_deleted:
            self._last.pop(key, None)
            return "urgent"
        state = {name: value for name, value in status.items() if name not in _WRITTEN_AT_EACH_POLL}
        parts = [metadata.get(name) for name in ("uid", "generation", "annotations", "deletionTimestamp")]
        before, self._last[key] = self._last.get(key), short_hash([parts, state])
        if before == self._last[key]:
            return None
        if "phase" not in status:
            return "new"
        is_current = status["observedGeneration"] == metadata["generation"]
        return "routine" if is_current and status.get("job") and "finishedAt" not in status else "urgent"


def child_change(body: Json, is_deleted: bool) -> Change:
    """Of a Job or a pod."""
    status = body.get("status", {})
    has_ended = any(each["type"] in ("Complete", "Failed") for each in status.get("conditions") or [])
    has_ended |= any("terminated" in each["state"] for each in status.get("containerStatuses", []))
    return "urgent" if is_deleted or has_ended else "routine"


async def watch(
    namespace: str | None,
    changed: Callable[[ObjectKey, Change], None],
    fleet_changed: Callable[[ObjectKey], None],
) -> None:
    """kopf takes the process's signals and tasks for its own, so it gets a thread and a loop to itself."""
    loop, stop = asyncio.get_running_loop(), threading.Event()
    registry = _registry(
        lambda key, change: loop.call_soon_threadsafe(changed, key, change),
        lambda key: loop.call_soon_threadsafe(fleet_changed, key),
    )
    options: dict[str, Any] = {"namespaces": [namespace]} if namespace else {"clusterwide": True}
    # Without an identity kopf asks for the user's name, and a pod's user has none.
    options["identity"] = "evalrun"
    try:
        await asyncio.to_thread(
            kopf.run,
            registry=registry,
            settings=_settings(),
            standalone=True,
            stop_flag=stop,
            **options,
        )
    finally:
        stop.set()


def _registry(
    changed: Callable[[ObjectKey, Change], object], fleet_changed: Callable[[ObjectKey], object]
) -> kopf.OperatorRegistry:
    runs = RunChanges()

    def tell_fleet(body: kopf.Body) -> None:
        if name := body.metadata.annotations.get(FLEET_ANNOTATION):
            fleet_changed(ObjectKey(body.metadata["namespace"], name))

    async def run_changed(body: kopf.Body, type: str | None, **_: Any) -> None:
        if change := runs.of(dict(body), is_deleted=type == "DELETED"):
            changed(ObjectKey.of(dict(body)), change)
            tell_fleet(body)

    async def child_changed(body: kopf.Body, type: str | None, **_: Any) -> None:
        annotations = body.metadata.annotations
        names = [annotations.get(NAME_ANNOTATION), *json.loads(annotations.get(BOOKINGS_ANNOTATION, "{}"))]
        for name in filter(None, names):
            changed(ObjectKey(body.metadata["namespace"], name), child_change(dict(body), type == "DELETED"))
        tell_fleet(body)

    async def fleet_itself_changed(body: kopf.Body, **_: Any) -> None:
        fleet_changed(ObjectKey.of(dict(body)))

    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(kopf.login_via_client)
    kopf.on.event(GROUP, VERSION, PLURAL, registry=registry)(run_changed)
    for resource in _CHILDREN:
        kopf.on.event(*resource, id=resource[-1], registry=registry)(child_changed)
    kopf.on.event(GROUP, VERSION, FLEET_PLURAL, registry=registry)(fleet_itself_changed)
    return registry


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    # A watch can stay open and deliver nothing, so each is opened anew within half a minute.
    settings.watching.server_timeout = 20
    settings.watching.client_timeout = 25
    settings.watching.chunk_size = 200
    for resource in _CHILDREN:
        settings.watching.label_selectors[resource] = UID_LABEL
    return settings
