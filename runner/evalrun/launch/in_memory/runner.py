"""The stages, with infer in the caller's process, or in each of a training's processes."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from evalrun.core.errors import EvalrunError
from evalrun.launch import local, stage_process
from evalrun.plan import kept_drafts
from evalrun.plan.execution import Execution, InMemory, Reporter
from evalrun.stages import infer
from evalrun_api.reports import StageName
from evalrun_api.spec import EvalRun
from evalrun_api.summary import Summary


class CallersModel(InMemory, Protocol):
    name: str

    @property
    def settings(self) -> Mapping[str, Any]:
        """Its fields in the manifest, beside the name."""

    def borrowed(self) -> AbstractContextManager[None]:
        """Around the whole run."""


class Ranks:
    """The processes that hold the same model. This is the only one."""

    rank, count = 0, 1

    def exchange(self, message: Any) -> list[Any]:
        """Each rank's message, once all have called."""
        return [message]


def run(manifest: EvalRun, model: CallersModel, ranks: Ranks) -> Summary:
    """Every rank calls it, and gets the same summary or error. The first prepares and scores."""

    def infer_shard(execution: Execution, report: Reporter) -> None:
        own = _outcome(lambda: infer.run(execution, report, ranks.rank, ranks.count))
        for each in ranks.exchange(_portable(own)):
            _unless_error(own if isinstance(own, Exception) else each)

    def run_stage(stage: StageName, execution: Execution, report: Reporter) -> None:
        if stage != "infer":
            return stage_process.run(stage, execution, report)
        ranks.exchange(replace(execution, in_memory=None))
        return infer_shard(execution, report)

    def follow(message: Any) -> bool:
        if isinstance(message, Execution):  # the first rank hears of an error, and ends the run
            _outcome(lambda: infer_shard(replace(message, in_memory=model), _ignore))
        return isinstance(message, Execution)

    with model.borrowed():
        outcome = lead(ranks, lambda: local.run(manifest, lambda _: _ignore, run_stage, model), follow)
    assert isinstance(outcome, Summary)
    return outcome


def check(manifest: EvalRun, model: CallersModel) -> None:
    """Raises what prepare would, and keeps the draft."""
    with model.borrowed(), tempfile.TemporaryDirectory() as folder:
        execution = Execution(local.for_this_machine(manifest), "check", in_memory=model)
        for error in kept_drafts.draft(execution, Path(folder)).model_errors:
            raise error


def lead(ranks: Ranks, work: Callable[[], Any], follow: Callable[[Any], bool] = lambda _: False) -> Any:
    """Runs `work` on the first rank, and gives its result or error to all, so that none is left waiting."""
    if ranks.rank == 0:
        outcome = _outcome(work)
        ranks.exchange(_portable(outcome))
    else:
        while follow(outcome := ranks.exchange(None)[0]):
            pass
    return _unless_error(outcome)


def _outcome(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except Exception as error:
        return error


def _portable(outcome: Any) -> Any:
    """Not every error can be pickled."""
    if isinstance(outcome, Exception) and not isinstance(outcome, EvalrunError):
        return RuntimeError(f"Another rank failed: {outcome!r}")
    return outcome


def _unless_error(outcome: Any) -> Any:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _ignore(report: object) -> None:
    pass
