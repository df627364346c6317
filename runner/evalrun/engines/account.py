"""What an execution has spent on its endpoints, and the cap that all its pods share.

Each process, and each batch, has an entry that states a ceiling before it spends. A process writes its
entry first and then reads the others, so of two that claim the same money at least one sees the other.
A cap that several runs share is a second account, which gets a copy of each entry.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from evalrun.core.errors import RunFailed
from evalrun.core.records import Records
from evalrun_api.base import Record
from evalrun_api.prices import Prices

HEARTBEAT_SECONDS = 20
_SILENT_SECONDS = 3 * HEARTBEAT_SECONDS
_ROUNDING = 1e-12


class Entry(Record):
    format_version: Literal[1] = 1
    role: str
    in_batch: bool = False
    prompt_tokens: int = 0
    cached_tokens: int = 0
    written_tokens: int = 0
    output_tokens: int = 0
    unconfirmed: float = 0
    """The most that calls without token counts can have cost."""
    ceiling: float | None = None
    """The most that it will cost before it is written again. None once it is closed."""
    written_at: float = 0


class Funds(NamedTuple):
    free: float
    """What no other entry has spent or claimed."""
    returning: float
    """What running pods have claimed and may not need."""


@dataclass
class Account:
    """Its methods wait for the storage."""

    records: Records
    prices: Mapping[str, Prices]
    """By role."""
    role: str
    cap: float | None = None
    shards: int = 1
    shared: "Account | None" = None
    """Its runs have prices of their own, so its entries hold sums and no tokens."""
    _closed: dict[str, Entry] = field(default_factory=dict)

    @property
    def lowest_cap(self) -> float | None:
        return min(filter(None, (self.cap, self.shared.cap if self.shared else None)), default=None)

    def entries(self) -> dict[str, Entry]:
        found = {name: self._closed.get(name) or self._read(name) for name in self.records.names()}
        self._closed = {name: entry for name, entry in found.items() if entry.ceiling is None}
        return found

    def write(self, name: str, entry: Entry) -> None:
        stamped = entry.model_copy(update={"written_at": time.time()})
        self.records.write(name, stamped.model_dump_json().encode())
        if self.shared:
            spent = self.cost(entry) + entry.unconfirmed
            self.shared.write(name, Entry(role=entry.role, unconfirmed=spent, ceiling=entry.ceiling))

    def claim(self, name: str, entry: Entry) -> bool:
        """Writes the entry, and says whether its ceiling fits. If not, the caller writes a lower one."""
        self.write(name, entry)
        return fits(self.most(entry), self.funds(name).free)

    def funds(self, name: str = "") -> Funds:
        """For the entry of this name."""
        own = self._own_funds(name)
        if not self.shared:
            return own
        shared = self.shared.funds(name)
        free = min(own.free, shared.free)
        return Funds(free, min(sum(own), sum(shared)) - free)

    def _own_funds(self, name: str) -> Funds:
        if self.cap is None:
            return Funds(float("inf"), 0)
        others = [entry for other, entry in self.entries().items() if other != name]
        running = [entry for entry in others if time.time() - entry.written_at < _SILENT_SECONDS]
        returning = sum(self.most(entry) - self.cost(entry) - entry.unconfirmed for entry in running)
        return Funds(self.cap - sum(map(self.most, others)), returning)

    def cost(self, entry: Entry) -> float:
        prices = self.prices.get(entry.role)
        tokens = entry.prompt_tokens, entry.output_tokens, entry.cached_tokens, entry.written_tokens
        return prices.of(*tokens, entry.in_batch) if prices else 0

    def most(self, entry: Entry) -> float:
        return max(self.cost(entry) + entry.unconfirmed, entry.ceiling or 0)

    def exhausted(self, needed: float) -> RunFailed:
        name, cap, spent = "spec.maxCost", self.cap, sum(map(self.cost, self.entries().values()))
        if self.shared and sum(self.shared.funds()) < sum(self._own_funds("")):
            name, cap = "The maxCost that the fleet's runs share", self.shared.cap
            spent = sum(entry.unconfirmed for entry in self.shared.entries().values())
        return RunFailed(
            f"{name} ({cap:g}) is reached: {spent:.6g} is spent, and the {self.role}'s next "
            f"request can cost {needed:.6g}, which is more than is free. The responses so far are stored: "
            "raise maxCost and the run goes on from there.",
            "CostCapReached",
        )

    def _read(self, name: str) -> Entry:
        try:
            return Entry.model_validate_json(self.records.read(name))
        except ValueError as error:
            message = f"{name}.json in a folder spending/ of output.uri is damaged, so its cost is unknown."
            raise RunFailed(f"{message} Delete it to go on without it.", "BadRecord") from error


def fits(amount: float, free: float) -> bool:
    return amount <= free + _ROUNDING
