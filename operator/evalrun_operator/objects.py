"""What runs and fleets share as Kubernetes objects, and the labels that tie Jobs and pods to them."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from evalrun_api.base import GROUP
from evalrun_api.status import Condition, ConditionType

Json = dict[str, Any]

RUN_LABEL = f"{GROUP}/run"
UID_LABEL = f"{GROUP}/run-uid"
STAGE_LABEL = f"{GROUP}/stage"
NODES_LABEL = f"{GROUP}/nodes"
EXECUTION_LABEL = f"{GROUP}/execution"
NAME_ANNOTATION = f"{GROUP}/run-name"
BOOKINGS_ANNOTATION = f"{GROUP}/turns"
"""On a Job that runs share: a JSON object of their names, in their order, each with its ticket."""
MAX_LABEL = 63


class ObjectKey(NamedTuple):
    namespace: str
    name: str

    @classmethod
    def of(cls, body: Json) -> "ObjectKey":
        return cls(body["metadata"]["namespace"], body["metadata"]["name"])


@dataclass(frozen=True)
class CustomResource:
    body: Json

    @property
    def key(self) -> ObjectKey:
        return ObjectKey.of(self.body)

    @property
    def uid(self) -> str:
        return str(self.body["metadata"]["uid"])

    @property
    def generation(self) -> int:
        return int(self.body["metadata"]["generation"])

    def condition(self, kind: ConditionType) -> Condition | None:
        found = (c for c in self.body.get("status", {}).get("conditions", []) if c["type"] == kind)
        return next(map(Condition.model_validate, found), None)

    @property
    def reference(self) -> Json:
        kind = {field: self.body[field] for field in ("apiVersion", "kind")}
        return kind | {"name": self.key.name, "uid": self.uid}

    @property
    def label(self) -> str:
        """The name, where it fits in a label."""
        name = self.key.name
        return name if len(name) <= MAX_LABEL else f"{name[: MAX_LABEL - 11]}-{short_hash(name)}"


@dataclass(frozen=True)
class StageJob:
    name: str
    job: Json
    config_map: Json


@dataclass(frozen=True)
class Refusal:
    """The API server's answer to a Job that it would not create."""

    message: str
    permanent: bool


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]
