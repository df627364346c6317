"""Drafts that are kept from call to call, so that a model in memory has its rows read and rendered once."""

import shutil
import tempfile
import threading
import uuid
import weakref
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path

from evalrun.core.hashing import digest
from evalrun.evaluators import kind_of, refresh_own_code
from evalrun.models import pinning
from evalrun.plan import draft as drafts
from evalrun.plan.draft import Draft
from evalrun.plan.execution import Execution
from evalrun.storage.watched import WatchedStorage, version
from evalrun.tasks import metric_functions
from evalrun_api.spec import EvalRunSpec

_MOST_KEPT = 8


class _WatchedExecution(Execution):
    @cached_property
    def storage(self) -> WatchedStorage:
        return WatchedStorage(Execution(self.run, self.id).storage)


@dataclass
class _Kept:
    draft: Draft
    versions: dict[str, object]
    folder: str = field(default_factory=lambda: tempfile.mkdtemp(prefix="evalrun-"))


class _OfThread(threading.local):
    """A draft's requests may lie in a file, which has one position."""

    def __init__(self) -> None:
        self.kept: dict[str, _Kept] = {}


_own = _OfThread()


def draft(execution: Execution, folder: Path) -> Draft:
    """As `draft.draft`. A kept one serves while the spec and the files that it came from are the same."""
    metrics = [code for each in execution.spec.evaluators for code in refresh_own_code(each)]
    if not execution.in_memory or not _can_keep(execution.spec):
        return drafts.draft(execution, folder)
    kept = _own.kept.pop(key := _key(execution, metrics), None)
    if kept and all(version(execution.storage, uri) == was for uri, was in kept.versions.items()):
        shutil.copytree(kept.folder, folder, dirs_exist_ok=True)
        drafted = _renewed(kept.draft, execution)
    else:
        watched = _WatchedExecution(
            **{each.name: getattr(execution, each.name) for each in fields(execution)}
        )
        drafted = drafts.draft(watched, folder)
        if drafted.model_errors:
            return drafted
        kept = _Kept(drafted, watched.storage.versions)
        weakref.finalize(kept, shutil.rmtree, kept.folder, ignore_errors=True)
        shutil.copytree(folder, kept.folder, dirs_exist_ok=True)
    _own.kept = dict([*_own.kept.items(), (key, kept)][-_MOST_KEPT:])
    return drafted


def _can_keep(spec: EvalRunSpec) -> bool:
    reads_own_files = any(kind_of(each).reads_own_files(each) for each in spec.evaluators)
    return not reads_own_files and not all(each.is_recorded for each in spec.evaluators)


def _key(execution: Execution, metrics: list[str]) -> str:
    assert execution.in_memory
    spec, model = execution.spec, execution.in_memory.pin(execution)
    functions = [
        {name: [each.lower_is_better, each.bounds] for name, each in metric_functions.of(evaluator).items()}
        for evaluator in spec.evaluators
    ]
    # A training's gates have another baseline at each step.
    gates = [gate.model_dump(mode="json", exclude={"baseline"}) for gate in spec.gates]
    rest = spec.model_dump(mode="json", exclude={"step", "gates"})
    return digest([rest, gates, functions, metrics, model.model_dump(mode="json", exclude={"key"})])


def _renewed(kept: Draft, execution: Execution) -> Draft:
    assert execution.in_memory
    changes = {
        "id": f"{execution.id}-{uuid.uuid4().hex[:8]}",
        "created_at": drafts.now(),
        "model": execution.in_memory.pin(execution),
        "judge": kept.plan.judge and _judge(execution),
        "baselines": drafts.read_baselines(execution),
    }
    return replace(kept, plan=kept.plan.model_copy(update=changes))


def _judge(execution: Execution) -> pinning.PinnedModel:
    with drafts.about("spec.judge"):
        storage, origin = execution.model_storage("judge"), execution.origin or execution.id
        return pinning.pin(storage, execution.model("judge"), origin, gpus=execution.gpus("judge"))
