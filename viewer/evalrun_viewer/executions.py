"""What the viewer knows of one execution: its result, or why it has none."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from evalrun.results import reader
from evalrun.storage import uris
from evalrun_api.provenance import Provenance
from evalrun_api.summary import Summary

Status = Literal["passed", "blocked", "partial", "failed", "unfinished", "damaged"]
_COUNTER = re.compile(r"((?:step|checkpoint|ckpt|iter|epoch)[-_= ]?)\d+", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class StoredExecution:
    id: str
    """Its folder below the viewer's URI. A request names it by this, never by a path."""
    folder: str
    namespace: str
    name: str
    status: Status
    model: str = ""
    step: int | None = None
    ended_at: str = ""
    problem: str = ""
    labels: tuple[str, ...] = ()

    @cached_property
    def run(self) -> tuple[str, str]:
        return self.namespace, self.name

    @cached_property
    def searched_text(self) -> str:
        step = "" if self.step is None else str(self.step)
        return " ".join([self.namespace, self.name, self.model, step, *self.labels, self.problem]).casefold()


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredResult(StoredExecution):
    result: reader.Result

    @classmethod
    def of(cls, result_id: str, folder: str, result: reader.Result) -> "StoredResult":
        """Raises ValueError for a summary that no run can have written."""
        summary = result.summary
        provenance = summary.provenance
        if any(each.rows < 1 for each in summary.evaluators.values()):
            raise ValueError("an evaluator has no rows")
        return cls(
            result_id,
            folder,
            provenance.namespace,
            provenance.run,
            "partial" if summary.stopped_early else "blocked" if summary.is_blocked else "passed",
            provenance.model.name if provenance.model else "recorded",
            provenance.step,
            provenance.finished_at,
            labels=tuple(summary.evaluators),
            result=result,
        )

    @property
    def summary(self) -> Summary:
        return self.result.summary

    @cached_property
    def provenance(self) -> Provenance:
        return self.result.summary.provenance

    @cached_property
    def model_key(self) -> tuple[object, ...]:
        """Equal for runs of the same model. Recorded replies are known only by their run."""
        model = self.provenance.model
        identity = (model.name, model.weights_hash, model.adapter_hash) if model else self.run
        return *identity, self.step

    @cached_property
    def training(self) -> str:
        """Equal for checkpoints of one training: their names and locations differ only in the step."""
        model = self.provenance.model
        location = (model and (model.adapter or model.source)) or ""
        run, place = self._without_step(self.name), self._without_step(location)
        if run == self.name and place != location:
            return place
        parts = [
            f"{self.namespace}/{run}",
            self._without_step(model.name) if model else "",
            uris.parent(place),
        ]
        return ", ".join(filter(None, parts))

    def _without_step(self, text: str) -> str:
        """Numbers after a word such as step; without one, the last number, if that is the step."""
        blanked, count = _COUNTER.subn(r"\1*", text)
        return blanked if count else re.sub(rf"(?<!\d)0*{self.step}(?=\D*$)", "*", text)
