"""What makes an evaluated step fit to be a baseline. The Trainer's log keeps it for a resumed training."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from evalrun.results import digest
from evalrun_api.gate import Gate
from evalrun_api.status import EvalRunStatus
from evalrun_api.summary import Summary

_PREFIX = "evalrun/"
_BLOCKED = f"{_PREFIX}blocked"


@dataclass(frozen=True)
class Standing:
    entries: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, result: Summary | EvalRunStatus, gates: Iterable[Gate]) -> Self:
        merits = {_key(gate): merit for gate in gates if (merit := _merit(result, gate)) is not None}
        return cls(merits | ({_BLOCKED: 1} if any(gate.blocking for gate in result.gates) else {}))

    @classmethod
    def read(cls, logged: Mapping[str, Any]) -> Self:
        return cls({key: value for key, value in logged.items() if key.startswith(_PREFIX)})

    @property
    def is_blocked(self) -> bool:
        return _BLOCKED in self.entries

    def merit(self, gate: Gate) -> float:
        """Higher is better. A step whose scores have not come is the worst."""
        return self.entries.get(_key(gate), -math.inf)


def _key(gate: Gate) -> str:
    return _PREFIX + "/".join(filter(None, ["merit", gate.evaluator, gate.metric, gate.group]))


def _merit(result: Summary | EvalRunStatus, gate: Gate) -> float | None:
    found: Any
    if isinstance(result, Summary) and (whole := result.evaluators.get(gate.evaluator)):
        scored = (whole.groups or {}).get(gate.group) if gate.group else whole
        found = scored and scored.metrics.get(gate.metric)
        described = result.provenance.evaluators[gate.evaluator].metrics.get(gate.metric)
        is_lower = bool(described and described.lower_is_better)
    else:
        scores = digest.of(result).scores if isinstance(result, Summary) else result.scores
        found = next((s for s in scores if (s.evaluator, s.metric) == (gate.evaluator, gate.metric)), None)
        is_lower = bool(found and found.lower_is_better)
    if not found or found.value is None:
        return None
    return float(-found.value if is_lower else found.value)
