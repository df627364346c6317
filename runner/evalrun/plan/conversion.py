"""A trainer's raw checkpoint, converted once under output.uri, so that every engine can load it."""

import logging
import shutil
import tempfile
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal

from evalrun.core import extras, watchdog
from evalrun.core.errors import EvalrunError, InvalidInput, RunFailed, Unavailable
from evalrun.core.hashing import digest
from evalrun.models import raw, sources
from evalrun.models.sources import ModelFiles
from evalrun.plan.draft import about
from evalrun.plan.execution import Execution, Role
from evalrun.plan.format import Plan
from evalrun.storage import Storage, uris
from evalrun_api.base import Record
from evalrun_api.model import Model

log = logging.getLogger(__name__)
_ROLES: tuple[Role, ...] = ("model", "judge")


class _Converted(Record):
    """Written last. The files have a folder of their own, so two pods that convert at once do no harm."""

    format_version: Literal[1] = 1
    weights: ModelFiles


def with_converted_weights(execution: Execution, plan: Plan) -> Plan:
    for role in _ROLES:
        if (pinned := getattr(plan, role)) and pinned.raw:
            with about(f"spec.{role}"), watchdog.on(f"the {role}'s checkpoint to be converted"):
                weights = _converted(execution, role, pinned.raw, pinned.weights)
            plan = plan.model_copy(update={role: pinned.model_copy(update={"weights": weights})})
    return plan


def _converted(execution: Execution, role: Role, checkpoint: ModelFiles, base: ModelFiles) -> ModelFiles:
    storage, model = execution.model_storage(role), execution.model(role)
    folder = uris.join(execution.spec.output.uri, "converted", digest([checkpoint.identity, base.identity]))
    record = uris.join(folder, "converted.json")

    def pinned(uri: str) -> ModelFiles:
        return sources.pin(storage, uri, None, trusted=model.trust_remote_code, weights=True)

    with suppress(InvalidInput, ValueError):  # not converted yet, or deleted since
        earlier = _Converted.model_validate_json(storage.read(record)).weights
        if pinned(earlier.uri) == earlier:
            return earlier
    extras.require("torch", ("torch", "transformers"), "Converting a trainer's checkpoint")
    log.info("Converting %s.", raw.shown(checkpoint))
    target = uris.join(folder, uuid.uuid4().hex[:8])
    with tempfile.TemporaryDirectory() as output:
        _convert(storage, model, checkpoint, base, Path(output))
        for file in Path(output).iterdir():
            storage.write(uris.join(target, file.name), file)
    weights = pinned(target)
    storage.write(record, _Converted(weights=weights).model_dump_json().encode())
    return weights


def _convert(storage: Storage, model: Model, checkpoint: ModelFiles, base: ModelFiles, output: Path) -> None:
    from evalrun.models.raw import converter

    settings = sources.fetch(storage, base)
    with ExitStack() as copies:
        folder = Path(copies.enter_context(tempfile.TemporaryDirectory()))
        try:
            for name in checkpoint.files:
                copy = copies.enter_context(storage.local_copy(uris.join(checkpoint.uri, name)))
                (folder / name).symlink_to(copy)
            converter.convert(folder, settings, output, model.trust_remote_code)
        except EvalrunError:
            raise
        except BaseException as error:  # torch's CheckpointException is no Exception
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            kind = Unavailable if isinstance(error, OSError | MemoryError) else InvalidInput
            why = f"{error!s:.600}".rstrip(".")
            raise kind(f"Cannot convert {raw.shown(checkpoint)}: {why}.", "BadCheckpoint") from error
    if raw.find(storage, model) != checkpoint:
        raise RunFailed(f"{raw.shown(checkpoint)} changed while it was converted.", "ModelChanged")
    (output / "generation_config.json").unlink(missing_ok=True)
    for name in base.files:
        shutil.copyfile(Path(settings, name), output / name)
