"""Prometheus metrics. A resource's series are made from its status alone, and end with it.

docs/cluster/monitoring.md lists them, with how many there can be.
"""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby, product
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, Info, generate_latest
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from evalrun_api.base import VERSION
from evalrun_api.fleet.status import EvalFleetStatus, FleetPhase
from evalrun_api.status import EvalRunStatus, Phase
from evalrun_api.summary import GpuTime, TokenUse
from evalrun_operator.objects import ObjectKey

Sample = tuple[str, dict[str, str], float | None]
"""A name, labels and a value. A value that does not exist makes no series."""

GAUGES = {
    "score": "A score of a finished run.",
    "score_low": "Lower bound of a score's 95% interval.",
    "score_high": "Upper bound of a score's 95% interval.",
    "scores_left_out": "Scores that are only in the summary, because status cannot hold them all.",
    "rating": "A model's Elo rating in an arena.",
    "rating_low": "Lower bound of a rating's 95% interval.",
    "rating_high": "Upper bound of a rating's 95% interval.",
    "rows": "Rows of an evaluator: all, valid, truncated or unparsed.",
    "requests": "Requests of a finished run: computed, reused or failed.",
    "tokens": "Tokens that a finished run spent.",
    "gpu_seconds": "GPUs times the seconds for which a finished run used them.",
    "gpu_activity_seconds": "The parts of evalrun_gpu_seconds: weights, starting and computing.",
    "gate_blocking": "1 when a gate blocks the run.",
    "run_info": "Always 1. Names a run's fleet and its model's training step.",
    "run_phase": "1 for the phase that a run is in, 0 for the others.",
    "run_reason": "Always 1. Names the reason of the Ready condition.",
    "run_ready": "1 when a run is complete and no gate blocks.",
    "run_stopped_early": "1 when a gate ended the run, whose scores then have the label partial.",
    "run_progress_ratio": "Share of the current stage that is done.",
    "run_progress_timestamp_seconds": "When an active run last moved on.",
    "run_duration_seconds": "From a run's start or last resumption to its end.",
    "fleet_phase": "1 for the phase that a fleet is in, 0 for the others.",
    "fleet_reason": "Always 1. Names the reason of the Ready condition.",
    "fleet_ready": "1 when a fleet is Ready.",
    "fleet_runs": "A fleet's runs: queued, active, ready, blocked or failed.",
    "fleet_overall_score": "The weighted score by which a fleet ranks a run.",
}
Series = tuple[str, ...]
"""A counter's name, and the values of its own labels."""

_COUNTERS = {
    "gpu_seconds": (
        "GPUs times the seconds for which pods held them, whatever became of the run.",
        ["activity"],
    ),
    "tokens": ("Tokens that pods spent, whatever became of the run.", ["role", "kind"]),
}
_SERIES: list[Series] = [
    *product(["gpu_seconds"], GpuTime.model_fields),
    *product(["tokens"], ["model", "judge"], TokenUse.model_fields),
]
# A pod is looked at every few minutes at the least, for as long as it is followed.
_FORGOTTEN_AFTER = timedelta(hours=6)


@dataclass(frozen=True)
class _Resource(Collector):
    """The series of one run or fleet."""

    key: ObjectKey
    status: EvalRunStatus | EvalFleetStatus
    fleet: str = ""

    def collect(self) -> Iterator[Metric]:
        return _families([self])

    def samples(self) -> Iterator[Sample]:
        if isinstance(self.status, EvalRunStatus):
            own, samples = {"run": self.key.name}, _of_run(self.status, self.fleet)
        else:
            own, samples = {"fleet": self.key.name}, _of_fleet(self.status)
        return (
            (name, {"namespace": self.key.namespace} | own | labels, value) for name, labels, value in samples
        )

    def lines(self) -> dict[bytes, bytes]:
        """As a scrape has them, by their metric's name."""
        lines = (line for line in io.BytesIO(generate_latest(self)) if not line.startswith(b"#"))
        return {name: b"".join(same) for name, same in groupby(lines, lambda line: line.partition(b"{")[0])}


class Metrics(Collector):
    """A resource's lines are written when its status changes, since 100,000 of them take over a second."""

    def __init__(self) -> None:
        self._resources: dict[tuple[str, ObjectKey], _Resource] = {}
        self._lines: dict[tuple[str, ObjectKey], dict[bytes, bytes]] = {}
        self.counters = Counters()
        self._own = own = CollectorRegistry()
        own.register(self.counters)
        Info("evalrun_operator", "Present while the operator runs.", registry=own).info(
            {"api_version": VERSION}
        )
        self.errors = Counter("evalrun_reconcile_errors", "Reconciles that raised.", registry=own)
        self.duration = Histogram(
            "evalrun_reconcile_duration_seconds", "Time of one reconcile.", registry=own
        )
        self.registry = CollectorRegistry()
        self.registry.register(self)

    def record(self, key: ObjectKey, status: EvalRunStatus, fleet: str = "") -> None:
        self.counters.open(key.namespace, fleet)
        self._keep("EvalRun", _Resource(key, status, fleet))

    def record_fleet(self, key: ObjectKey, status: EvalFleetStatus) -> None:
        self._keep("EvalFleet", _Resource(key, status))

    def forget(self, key: ObjectKey, kind: str = "EvalRun") -> None:
        self._resources.pop((kind, key), None)
        self._lines.pop((kind, key), None)

    def collect(self) -> Iterator[Metric]:
        yield from _families(self._resources.values())
        yield from self._own.collect()

    def text(self) -> bytes:
        """What generate_latest makes of `registry`."""
        parts = []
        for name, help_text in GAUGES.items():
            metric = f"evalrun_{name}".encode()
            parts.append(b"# HELP %s %s\n# TYPE %s gauge\n" % (metric, help_text.encode(), metric))
            parts += [lines.get(metric, b"") for lines in self._lines.values()]
        return b"".join([*parts, generate_latest(self._own)])

    def _keep(self, kind: str, resource: _Resource) -> None:
        if self._resources.get((kind, resource.key)) != resource:
            self._resources[kind, resource.key], self._lines[kind, resource.key] = resource, resource.lines()


def _families(resources: Iterable[_Resource]) -> Iterator[Metric]:
    families = {name: Metric(f"evalrun_{name}", text, "gauge") for name, text in GAUGES.items()}
    for resource in resources:
        for name, labels, value in resource.samples():
            if value is not None:
                families[name].add_sample(f"evalrun_{name}", labels, value)
    return iter(families.values())


def _of_run(status: EvalRunStatus, fleet: str) -> Iterator[Sample]:
    model = (status.display and status.display.model) or ""
    info: Sample = "run_info", {"fleet": fleet, "step": _step(status.step)}, 1
    parts = _state("run", status, get_args(Phase)), _progress(status), _results(status), _cost(status)
    for part in ([info], *parts):
        yield from ((name, {"model": model} | own, value) for name, own, value in part)


def _of_fleet(status: EvalFleetStatus) -> Iterator[Sample]:
    yield from _state("fleet", status, get_args(FleetPhase))
    for state, count in status.runs or ():
        if state != "total":
            yield "fleet_runs", {"state": state}, count
    for place in status.leaderboard:
        labels = {"run": place.run, "model": place.model, "step": _step(place.step)}
        yield "fleet_overall_score", labels, place.overall


def _step(step: int | None) -> str:
    return "" if step is None else str(step)


def _state(kind: str, status: EvalRunStatus | EvalFleetStatus, phases: tuple[str, ...]) -> Iterator[Sample]:
    for phase in phases:
        yield f"{kind}_phase", {"phase": phase}, phase == status.phase
    ready = status.condition("Ready")
    yield f"{kind}_ready", {}, ready is not None and ready.status == "True"
    if ready:
        yield f"{kind}_reason", {"reason": ready.reason}, 1


def _progress(status: EvalRunStatus) -> Iterator[Sample]:
    if status.progress and status.progress.total:
        yield "run_progress_ratio", {}, status.progress.done / status.progress.total
    if status.progressed_at:
        yield "run_progress_timestamp_seconds", {}, _seconds(status.progressed_at)
    if status.started_at and status.finished_at:
        yield "run_duration_seconds", {}, _seconds(status.finished_at) - _seconds(status.started_at)


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def _results(status: EvalRunStatus) -> Iterator[Sample]:
    yield "run_stopped_early", {}, status.stopped_early or None
    partial = {"partial": "true"} if status.stopped_early else {}
    for score in status.scores:
        for name, value in (("score", score.value), ("score_low", score.low), ("score_high", score.high)):
            yield name, {"evaluator": score.evaluator, "metric": score.metric} | partial, value
    yield "scores_left_out", {}, status.scores_left_out or None
    for rating in status.ratings:
        rated = {"evaluator": rating.evaluator, "model": rating.model, "group": str(rating.group or "")}
        for name, value in (
            ("rating", rating.value),
            ("rating_low", rating.low),
            ("rating_high", rating.high),
        ):
            yield name, rated, value
    for counts in status.rows:
        yield "rows", {"evaluator": counts.evaluator, "kind": "all"}, counts.rows
        for kind in ("valid", "truncated", "unparsed"):
            yield "rows", {"evaluator": counts.evaluator, "kind": kind}, getattr(counts, kind)
    for index, gate in enumerate(status.gates):
        labels = gate.model_dump(include={"evaluator", "metric", "verdict"})
        yield "gate_blocking", {"gate": str(index)} | labels, gate.blocking


def _cost(status: EvalRunStatus) -> Iterator[Sample]:
    for kind in ("computed", "reused", "failed"):
        yield "requests", {"kind": kind}, getattr(status.requests, kind, None)
    for role, tokens in (("model", status.tokens), ("judge", status.judge_tokens)):
        yield from (("tokens", {"role": role, "kind": kind}, count) for kind, count in tokens or ())
    yield "gpu_seconds", {}, status.gpu_seconds
    yield from (("gpu_activity_seconds", {"activity": name}, held) for name, held in status.gpu_time or ())


@dataclass(frozen=True)
class Reading:
    """All that one source has spent so far. The same one is read again and again."""

    source: str
    began_at: datetime
    totals: dict[Series, float]


class Counters(Collector):
    """GPU-seconds and tokens by namespace and fleet. They only grow, until the operator restarts."""

    def __init__(self, since: datetime | None = None) -> None:
        self._since = (since or datetime.now(UTC)).replace(microsecond=0)
        self._sums: dict[tuple[str, str], dict[Series, float]] = defaultdict(
            lambda: dict.fromkeys(_SERIES, 0.0)
        )
        self._counted: dict[str, tuple[datetime, dict[Series, float]]] = {}
        """By source, the one that was read longest ago first."""

    def open(self, namespace: str, fleet: str) -> None:
        """Prometheus sees no increase in a series' first sample, so they begin at 0."""
        self._sums[namespace, fleet]

    def add(self, namespace: str, fleet: str, reading: Reading, now: datetime) -> None:
        # What an older pod had spent when it is first seen, the operator before this one has counted.
        unseen = reading.totals if reading.began_at < self._since else {}
        _, counted = self._counted.pop(reading.source, (now, unseen))
        highest = {series: max(total, counted.get(series, 0)) for series, total in reading.totals.items()}
        for series, total in highest.items():
            self._sums[namespace, fleet][series] += total - counted.get(series, 0)
        self._counted[reading.source] = now, counted | highest
        while now - self._counted[oldest := next(iter(self._counted))][0] > _FORGOTTEN_AFTER:
            del self._counted[oldest]

    def collect(self) -> Iterator[CounterMetricFamily]:
        families = {
            name: CounterMetricFamily(f"evalrun_spent_{name}", text, labels=["namespace", "fleet", *labels])
            for name, (text, labels) in _COUNTERS.items()
        }
        for owner, sums in self._sums.items():
            for (name, *labels), total in sums.items():
                families[name].add_metric([*owner, *labels], total)
        return iter(families.values())
