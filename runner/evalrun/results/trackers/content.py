"""What a tracker gets of a result, which of its runs that goes to, and the receipt that comes back."""

import re
import sys
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

from evalrun.core.hashing import digest
from evalrun.results import formatting, reader
from evalrun.storage import NotFound, Storage, uris
from evalrun.storage.records import RecordFolder
from evalrun_api import spec
from evalrun_api.base import Record
from evalrun_api.suite import METRIC
from evalrun_api.summary import Estimate, Summary
from evalrun_api.trackers import Tracker

_VERDICTS = {"passed": 1.0, "failed": 0.0, "inconclusive": 0.5}
_LONGEST_PART = 80


class Destination(NamedTuple):
    """A run that evalrun makes."""

    name: str
    key: str
    """The same for all results that share it."""


def destination(tracker: Tracker, summary: Summary) -> Destination:
    origin = summary.provenance
    model = origin.model.name if origin.model else origin.run
    if shared := tracker.run_name or (model if origin.step is not None else None):
        return Destination(shared, digest([origin.namespace, shared]))
    # Running a finished manifest again gives a new execution, but not a new result.
    result = [origin.namespace, origin.run, origin.model and origin.model.key, points(summary)]
    return Destination(origin.run, digest(result))


def points(summary: Summary) -> dict[str, float]:
    """A figure that does not exist is left out. Scores of some rows only stay off the curve."""
    found: dict[str, float] = {}
    head = "eval_partial" if summary.stopped_early else "eval"
    for label, result in summary.evaluators.items():
        start = f"{head}/{_part(label)}"
        found |= _figures(start, result.metrics)
        found |= _figures(f"{start}/macro", result.macro or {})
        found |= _figures(f"{start}/ratings", result.ratings or {})
    for name, suite in (summary.suites or {}).items():
        found |= _figures(f"{head}/{_part(name)}", {METRIC: suite.overall})
    for name, verdict in _verdicts(summary).items():
        found[f"gates/{name}"] = verdict
    return found | ({"gates/blocked": float(summary.is_blocked)} if summary.gates else {})


def facts(summary: Summary) -> dict[str, str]:
    origin = summary.provenance
    gates = [f"{formatting.subject(gate)}: {gate.verdict}: {gate.message}" for gate in summary.gates]
    known = {
        "run": f"{origin.namespace}/{origin.run}",
        "model": origin.model and origin.model.name,
        "summary": summary.uri,
        "gates": "\n".join(gates),
    }
    return {f"evalrun.{name}": text[:5000] for name, text in known.items() if text}


def _figures(start: str, estimates: Mapping[str, Estimate]) -> dict[str, float]:
    return {
        f"{start}/{_part(name)}{ending}": figure
        for name, each in estimates.items()
        for ending, figure in (("", each.value), (".low", each.low), (".high", each.high))
        if figure is not None
    }


def _verdicts(summary: Summary) -> dict[str, float]:
    """Of several gates on one score, the worst."""
    found: dict[str, float] = {}
    for gate in summary.gates:
        name = "/".join(map(_part, filter(None, [gate.evaluator, gate.group, gate.metric])))
        found[name] = min(_VERDICTS[gate.verdict], found.get(name, 1))
    return found


def _part(name: str) -> str:
    """In the characters that MLflow takes. A name that changes gets a hash, so that two stay apart."""
    plain = re.sub(r"[^\w.\- :]|^\.+|\.(?=(low|high)$)", "_", name)[: _LONGEST_PART - 7]
    return name if plain == name else f"{plain}-{digest(name)[:6]}"


class Delivery(Record):
    output: spec.Output
    storage: spec.Storage
    summaries: list[Summary]

    @cached_property
    def files(self) -> Storage:
        return Storage(self.storage)

    def records(self, tracker: str, *destination: object) -> RecordFolder:
        """What all runs with this output.uri know of one run in a tracker."""
        folder = uris.join(self.output.uri, "trackers", "v1", tracker, digest(destination))
        return RecordFolder(self.files, folder)

    def report(self, summary: Summary) -> bytes | None:
        """None if it could not be made, of which the summary warns, or is older than reports."""
        try:
            return self.files.read(uris.join(uris.parent(summary.uri), reader.REPORT_FILE))
        except NotFound:
            return None


class Receipt(Record):
    new: int = 0
    error: str | None = None


def serve(send: Callable[[Delivery, Summary], bool]) -> None:
    """`send` says whether anything of the result was new."""
    delivery = Delivery.model_validate_json(sys.stdin.buffer.read())
    try:
        receipt = Receipt(new=sum(send(delivery, summary) for summary in delivery.summaries))
    except Exception as error:
        receipt = Receipt(error=str(error).encode(errors="replace").decode() or type(error).__name__)
    print(f"\n{receipt.model_dump_json(ensure_ascii=True)}", flush=True)
