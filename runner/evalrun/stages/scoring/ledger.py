"""What became of an execution's requests: stored responses, and the failures that its pods noted."""

import json
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any, Literal

from pydantic import Field

from evalrun.cache.responses import ResponseSpool, Stored
from evalrun.core.errors import InvalidRow, RunFailed
from evalrun.core.requests import Response, UsedTurn
from evalrun.plan.execution import Execution, Role
from evalrun.plan.format import Plan, cache_of, conversation_store, file_uri
from evalrun_api.base import Record
from evalrun_api.provenance import InferenceProvenance
from evalrun_api.reports import RESPONSES_MISSING
from evalrun_api.summary import GpuTime, RequestCounts, TokenUse


class Attempt(Record):
    """What one infer or judge pod did, beside storing responses."""

    format_version: Literal[1] = 1
    failures: dict[str, tuple[str, str]]
    """Request key to code and message."""
    computed_tokens: int
    load_seconds: float
    busy_seconds: float
    total_seconds: float
    gpus: int = 0
    download_seconds: float = 0
    """A part of load_seconds."""
    warnings: list[str] = Field(default=[])
    turns: dict[str, list[Any]] = Field(default={})
    """By the key of a conversation that failed, each UsedTurn before that."""


def write_attempt(execution: Execution, plan: Plan, role: Role, attempt: Attempt) -> None:
    uri = file_uri(execution, plan, "attempts", role, f"{uuid.uuid4().hex}.json")
    execution.storage.write(uri, json.dumps(attempt.model_dump()).encode())


class Ledger:
    def __init__(
        self, execution: Execution, plan: Plan, role: Role, keys: Set[str], only_counts: bool = False
    ) -> None:
        """With `only_counts`, no copy of the responses is kept."""
        self._execution, self._plan, self._role = execution, plan, role
        self._spool = ResponseSpool()
        spool = None if only_counts else self._spool
        self.stored = conversation_store(execution, plan, role).find(keys, spool)
        if others := keys - self.stored.keys() if self.stored else keys:
            self.stored |= cache_of(execution, plan.pinned(role)).find(others, spool)
        files = execution.storage.walk(file_uri(execution, plan, "attempts", role))
        self._attempts = [Attempt.model_validate(json.loads(execution.storage.read(f.uri))) for f in files]
        self._failures = {key: why for attempt in self._attempts for key, why in attempt.failures.items()}
        self._used: set[str] = set()

    def peek(self, key: str) -> Response:
        """A stored response, without counting it as used."""
        return self._spool[key]

    def response(self, key: str) -> Response:
        self._used.add(key)
        if key in self.stored:
            return self._spool[key]
        if key in self._failures:
            raise InvalidRow(*self._failures[key])
        raise RunFailed(
            f"A response of the {self._role} is missing from {self._execution.spec.output.uri}: its chunk "
            "was deleted or damaged.",
            RESPONSES_MISSING,
        )

    def settles(self, keys: Set[str]) -> bool:
        """Whether each has a response or has failed."""
        return all(key in self.stored or key in self._failures for key in keys)

    def forget_unasked(self) -> None:
        """After an early stop, the requests that were never sent count nowhere."""
        self._used = {key for key in self._used if self.settles({key})}

    def note_use(self, keys: Set[str]) -> None:
        self._used |= keys

    def planned(self) -> tuple[int, int]:
        """How many requests are used, and how many of them have no response. A conversation is one."""
        return len(self._used), len(self._used - self.stored.keys())

    def counts(self) -> RequestCounts:
        """Of calls to the model. A conversation that failed adds one that failed."""
        origins = [each.origin for each in self._responses(self._used)]
        computed, (_, failed) = origins.count(self._plan.id), self.planned()
        return RequestCounts(
            total=len(origins) + failed, computed=computed, reused=len(origins) - computed, failed=failed
        )

    def spent(self) -> TokenUse:
        every = self._responses(self.stored.keys() | self._failures.keys())
        own = [each for each in every if each.origin.startswith(self._execution.id)]
        return TokenUse(
            prompt=sum(each.prompt_tokens for each in own), output=sum(each.output_tokens for each in own)
        )

    def gpu_seconds(self) -> float:
        return sum(attempt.gpus * attempt.total_seconds for attempt in self._attempts)

    def effort(self) -> InferenceProvenance:
        attempts = self._attempts
        return InferenceProvenance(
            computed_tokens=sum(each.computed_tokens for each in attempts),
            load_seconds=round(sum(each.load_seconds for each in attempts), 3),
            download_seconds=round(sum(each.download_seconds for each in attempts), 3),
            busy_seconds=round(sum(each.busy_seconds for each in attempts), 3),
            total_seconds=round(sum(each.total_seconds for each in attempts), 3),
            engine_versions=sorted({each.engine_version for each in self._responses(self._used)} - {""}),
        )

    def warnings(self) -> list[str]:
        changes = Counter(change for each in self._used_and_stored() for change in each.changes)
        return [
            *(f"For {n} of the {self._role}'s responses, {text}" for text, n in sorted(changes.items())),
            *sorted({text for attempt in self._attempts for text in attempt.warnings}),
        ]

    def _responses(self, keys: Iterable[str]) -> Iterator[UsedTurn]:
        """The model's own, each once: for a conversation, its turns."""
        of_failed = {key: turns for attempt in self._attempts for key, turns in attempt.turns.items()}
        turns: dict[str, UsedTurn] = {}
        for key in keys:
            if (stored := self.stored.get(key)) is None:
                turns |= {each[0]: UsedTurn(*each) for each in of_failed.get(key, ())}
            elif stored.turns is None:
                yield UsedTurn(key, *stored.source, *stored.tokens)
            else:
                turns |= {each.key: each for each in stored.turns}
        yield from turns.values()

    def _used_and_stored(self) -> list[Stored]:
        return [self.stored[key] for key in self._used if key in self.stored]


def gpu_time(ledgers: Sequence[Ledger]) -> GpuTime:
    attempts = [attempt for ledger in ledgers for attempt in ledger._attempts]
    return GpuTime(
        weights=round(sum(each.gpus * each.download_seconds for each in attempts), 3),
        starting=round(sum(each.gpus * (each.load_seconds - each.download_seconds) for each in attempts), 3),
        computing=round(sum(each.gpus * (each.total_seconds - each.load_seconds) for each in attempts), 3),
    )
