"""Whose responses an execution may use where they serve one execution only, as an endpoint's do.

An edit of the gates starts a new execution but asks nothing new, so the one before it stays the origin.
That holds only for an edit that answers the result. By a later one the deployment may have changed.
A run of a capped local fleet also keeps its origin until the fleet has finished.
"""

import contextlib
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from evalrun.core.hashing import digest
from evalrun.models.pinning import outlives_execution
from evalrun.plan.execution import Execution
from evalrun.results.reader import SUMMARY_FILE
from evalrun.storage import NotFound, uris
from evalrun_api.base import Record
from evalrun_api.execution import execution_id

_FILE, _KEPT_FILE = "origin.json", "kept-origin.json"
_RECENT = timedelta(hours=1)


class _Planned(Record):
    """The run's last execution that got as far as a plan."""

    format_version: Literal[1] = 1
    execution_id: str
    origin: str
    without_gates: str
    gates: str
    baselines: list[str]


class _Kept(_Planned):
    until: str
    """The URI of a file that does not exist yet."""


def keep(run: Execution, until: str) -> None:
    """Later executions of an equal spec use the last one's responses, until that file exists."""
    if last := _last(run):
        content = json.dumps(last.model_dump() | {"until": until}).encode()
        run.storage.write(uris.join(run.run_folder, _KEPT_FILE), content)


def settle(execution: Execution) -> Execution:
    if origin := _kept_origin(execution):
        return replace(execution, origin=origin)
    last = _last(execution)
    if not last or not _continues(_of(execution), last):
        return execution
    is_late = any(_finished_long_ago(execution, each) for each in {last.origin, last.execution_id})
    return (
        execution if is_late and execution.id != last.execution_id else replace(execution, origin=last.origin)
    )


def record(execution: Execution) -> None:
    if _needs_origin(execution):
        content = json.dumps(_of(execution).model_dump()).encode()
        execution.storage.write(uris.join(execution.run_folder, _FILE), content)


def warnings(execution: Execution) -> list[str]:
    last = _last(execution)
    if not last or last.execution_id != execution.id or last.origin == execution.id:
        return []
    why = "The fleet had not finished" if _kept_origin(execution) else "Only the gates were edited"
    return [
        f"{why}, so the responses of execution {last.origin} were scored again. "
        "If the model has changed since, give spec.rerun a new value."
    ]


def _kept_origin(execution: Execution) -> str | None:
    if _needs_origin(execution):
        with contextlib.suppress(NotFound, ValueError):
            content = execution.storage.read(uris.join(execution.run_folder, _KEPT_FILE))
            kept, new = _Kept.model_validate_json(content), _of(execution)
            is_equal = (kept.without_gates, kept.gates) == (new.without_gates, new.gates)
            return kept.origin if is_equal and not execution.storage.exists(kept.until) else None
    return None


def _continues(new: _Planned, last: _Planned) -> bool:
    if new.execution_id == last.execution_id:
        return True
    before, after = set(last.baselines), set(new.baselines)
    # Swapping a baseline is how a pipeline moves on to its next release, which must be asked.
    keeps_baselines = before <= after or after <= before
    return new.without_gates == last.without_gates and new.gates != last.gates and keeps_baselines


def _finished_long_ago(execution: Execution, earlier: str) -> bool:
    try:
        summary = json.loads(execution.storage.read(uris.join(execution.run_folder, earlier, SUMMARY_FILE)))
        return datetime.now(UTC) - datetime.fromisoformat(summary["provenance"]["finishedAt"]) > _RECENT
    except NotFound:  # it is resumed, as it would be without the edit
        return False
    except (ValueError, KeyError, TypeError):
        return True


def _of(execution: Execution) -> _Planned:
    gates = execution.spec.gates
    return _Planned(
        execution_id=execution.id,
        origin=execution.origin or execution.id,
        without_gates=execution_id("", execution.spec.model_copy(update={"gates": []})),
        gates=digest([gate.model_dump(mode="json", exclude_defaults=True) for gate in gates]),
        baselines=[digest(gate.baseline.uri or gate.baseline.run) for gate in gates if gate.baseline],
    )


def _last(execution: Execution) -> _Planned | None:
    if _needs_origin(execution):
        # Without a readable record, the endpoint is asked again.
        with contextlib.suppress(NotFound, ValueError):
            return _Planned.model_validate_json(
                execution.storage.read(uris.join(execution.run_folder, _FILE))
            )
    return None


def _needs_origin(execution: Execution) -> bool:
    return any(
        model and not outlives_execution(model) for model in (execution.spec.model, execution.spec.judge)
    )
