"""Prometheus metrics. A run's series are made from its status at each scrape, so they end with it."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from evalrun_api.status import EvalRunStatus, Phase
from evalrun_operator.runs import RunKey

_RUN_LABELS = ["namespace", "run", "model"]
_GAUGES = {
    "score": ("A score of a finished run.", ["evaluator", "metric"]),
    "score_low": ("Lower bound of a score's 95% interval.", ["evaluator", "metric"]),
    "score_high": ("Upper bound of a score's 95% interval.", ["evaluator", "metric"]),
    "rows": ("Rows of an evaluator: all, valid, truncated or unparsed.", ["evaluator", "kind"]),
    "requests": ("Requests of a finished run: computed, reused or failed.", ["kind"]),
    "gate_blocking": ("1 when a gate blocks the run.", ["gate", "evaluator", "metric", "verdict"]),
    "run_phase": ("1 for the phase that a run is in, 0 for the others.", ["phase"]),
    "run_ready": ("1 when a run is complete and no gate blocks.", []),
    "run_progress_ratio": ("Share of the current stage that is done.", []),
}

_Sample = tuple[str, list[str], float | None]


class Metrics(Collector):
    def __init__(self) -> None:
        self._statuses: dict[RunKey, EvalRunStatus] = {}
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self.errors = Counter("evalrun_reconcile_errors", "Reconciles that raised.", registry=self.registry)
        self.duration = Histogram(
            "evalrun_reconcile_duration_seconds", "Time of one reconcile.", registry=self.registry
        )

    def record(self, key: RunKey, status: EvalRunStatus) -> None:
        self._statuses[key] = status

    def forget(self, key: RunKey) -> None:
        self._statuses.pop(key, None)

    def collect(self) -> list[GaugeMetricFamily]:
        families = {
            name: GaugeMetricFamily(f"evalrun_{name}", text, labels=_RUN_LABELS + labels)
            for name, (text, labels) in _GAUGES.items()
        }
        for key, status in self._statuses.items():
            model = (status.display and status.display.model) or ""
            for name, labels, value in (*_state(status), *_results(status)):
                if value is not None:
                    families[name].add_metric([*key, model, *labels], value)
        return list(families.values())


def _state(status: EvalRunStatus) -> Iterator[_Sample]:
    for phase in get_args(Phase):
        yield "run_phase", [phase], phase == status.phase
    ready = status.condition("Ready")
    yield "run_ready", [], ready is not None and ready.status == "True"
    if status.progress and status.progress.total:
        yield "run_progress_ratio", [], status.progress.done / status.progress.total


def _results(status: EvalRunStatus) -> Iterator[_Sample]:
    for score in status.scores:
        for name, value in (("score", score.value), ("score_low", score.low), ("score_high", score.high)):
            yield name, [score.evaluator, score.metric], value
    for counts in status.rows:
        yield "rows", [counts.evaluator, "all"], counts.rows
        for kind in ("valid", "truncated", "unparsed"):
            yield "rows", [counts.evaluator, kind], getattr(counts, kind)
    for kind in ("computed", "reused", "failed"):
        yield "requests", [kind], getattr(status.requests, kind, None)
    for index, gate in enumerate(status.gates):
        yield "gate_blocking", [str(index), gate.evaluator, gate.metric, gate.verdict], gate.blocking
