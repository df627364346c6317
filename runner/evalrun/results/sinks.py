"""Where a finished run's results go. A new destination is a sink in OPTIONAL."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from evalrun.core.errors import EvalrunError, InvalidInput, Unavailable
from evalrun.core.warnings import collected, warn
from evalrun.results import reader, trackers
from evalrun.results.report import Misses, page
from evalrun.storage import Storage, uris
from evalrun_api.spec import EvalRunSpec
from evalrun_api.summary import Summary

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinishedRun:
    storage: Storage
    run_folder: str
    summary: Summary
    misses: Mapping[str, Misses]
    """By evaluator."""
    spec: EvalRunSpec | None = None
    """Only the trackers need it."""

    def warned(self, warnings: list[str]) -> "FinishedRun":
        every = dict.fromkeys([*self.summary.warnings, *warnings])
        return replace(self, summary=self.summary.model_copy(update={"warnings": list(every)}))


class NotSent(Exception):
    """A sink's failure, as a whole warning."""


class Sink(Protocol):
    name: str

    def write(self, run: FinishedRun) -> None: ...


class Report:
    name = reader.REPORT_FILE

    def write(self, run: FinishedRun) -> None:
        run.storage.write(uris.join(uris.parent(run.summary.uri), self.name), page(run.summary, run.misses))


@dataclass
class Tracker:
    tracker: trackers.TrackerName

    def __post_init__(self) -> None:
        self.name = trackers.TITLES[self.tracker]

    def write(self, run: FinishedRun) -> None:
        if run.spec and self.tracker in trackers.named_in(run.spec):
            try:
                trackers.send(self.tracker, run.spec, [run.summary])
            except EvalrunError as error:
                advice = "The result is stored whole, and `evalrun track -f MANIFEST` sends it later."
                raise NotSent(
                    f"{self.name} did not get the result: {error.message.rstrip('.')}. {advice}"
                ) from error


class SummaryFiles:
    """summary.json, which marks the execution as finished, and its copies in the run's folder."""

    name = reader.SUMMARY_FILE

    def write(self, run: FinishedRun) -> None:
        storage, summary = run.storage, run.summary
        content = (as_json(summary) + "\n").encode()
        if not storage.exists(summary.uri):
            storage.write(summary.uri, content)
        for name in [reader.LATEST_FILE] if summary.is_blocked else [reader.LATEST_FILE, reader.PASSED_FILE]:
            uri = uris.join(run.run_folder, name)
            # A score stage that only reprints must not displace a later execution's result.
            if _finished_at(storage, uri) <= summary.provenance.finished_at:
                storage.write(uri, content)


OPTIONAL: list[Sink] = [Report(), *map(Tracker, trackers.TITLES)]
"""One that fails adds a warning to the summary, which is written after them."""


def deliver(run: FinishedRun) -> Summary:
    for sink in OPTIONAL:
        with collected() as warnings:
            try:
                sink.write(run)
            except Unavailable:  # the stage is tried again
                raise
            except NotSent as error:
                warn(str(error))
            except Exception as error:
                log.exception("%s failed.", sink.name)
                warn(f"{sink.name} could not be made ({error!r:.200}). The scores and samples are whole.")
        run = run.warned(warnings)
    SummaryFiles().write(run)
    return run.summary


def as_json(summary: Summary) -> str:
    """Parts that a run does not have, such as groups, are left out; figures that do not exist are null."""
    fields = {name: part for name, part in summary.model_dump().items() if part is not None}
    for label, result in fields["evaluators"].items():
        fields["evaluators"][label] = {name: part for name, part in result.items() if part is not None}
    return json.dumps(fields, indent=2, allow_nan=False)


def _finished_at(storage: Storage, uri: str) -> str:
    try:
        return reader.load(storage, uri).summary.provenance.finished_at
    except InvalidInput:
        return ""
