"""Reading a manifest file into an EvalRun or EvalFleet whose paths no longer depend on the working folder."""

import difflib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from evalrun.core import yaml_files
from evalrun.core.errors import InvalidInput
from evalrun.storage import uris
from evalrun_api import inspect_task, suite
from evalrun_api.fleet.spec import EvalFleet
from evalrun_api.model import Model
from evalrun_api.spec import EvalRun

DEFAULT_OUTPUT = "results"

_KINDS: dict[str, type[EvalRun | EvalFleet]] = {"EvalRun": EvalRun, "EvalFleet": EvalFleet}
_made_importable: list[str] = []
_URI_FIELDS = {"uri", "chatTemplateUri", "labels", "predictions", "files", "includePath", "mirror"}
_FREE_FORM = {
    "keys",
    "derive",
    "genKwargs",
    "args",
    "config",
    "metadata",
    "engineArgs",
    "chatTemplateArgs",
    "pod",
    "stages",
    "headers",
    "headersFromEnv",
}


def load(path: Path) -> EvalRun:
    if not isinstance(run := load_any(path), EvalRun):
        raise InvalidInput(f"{path} holds an EvalFleet, and this needs an EvalRun.")
    return run


def load_any(path: Path) -> EvalRun | EvalFleet:
    return anchored(str(path), document(path), path.absolute().parent)


def anchored(origin: str, fields: dict[str, Any], base: Path) -> EvalRun | EvalFleet:
    checked = validated(origin, fields)
    written = checked.model_dump(mode="json", exclude_unset=True)
    output = written["spec"].get("template", written["spec"]).setdefault("output", {})
    output["uri"] = output.get("uri") or DEFAULT_OUTPUT
    return validated(origin, _anchored(written, base))


def model(fields: dict[str, Any], base: Path) -> Model:
    try:
        return Model.model_validate(_anchored(fields, base, "model"))
    except ValidationError as error:
        raise InvalidInput(f"The model is not valid: {_field_problem(Model, error.errors()[0])}") from error


def document(path: Path) -> dict[str, Any]:
    """The file may hold other resources too, such as the run's Secrets."""
    try:
        documents = yaml_files.documents(path.read_bytes(), str(path))
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from error
    runs = [d for d in documents if isinstance(d, dict) and str(d.get("kind")) in _KINDS]
    if len(runs) != 1:
        wanted = "exactly one document with `kind: EvalRun` or `kind: EvalFleet`"
        raise InvalidInput(f"{path} must hold {wanted}; it has {len(runs)}.")
    runs[0].pop("status", None)
    return runs[0]


def validated(origin: str, fields: dict[str, Any]) -> EvalRun | EvalFleet:
    kind = _KINDS.get(str(fields.get("kind")), EvalRun)
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        listed = "".join(f"\n  {each}" for each in problems(kind, error))
        raise InvalidInput(f"{origin} is not a valid {kind.__name__}:{listed}", "InvalidSpec") from error


def problems(kind: type[BaseModel], error: ValidationError) -> list[str]:
    """Each starts with its field's path."""
    return [_field_problem(kind, details) for details in error.errors()]


def _field_problem(kind: type[BaseModel], details: ErrorDetails) -> str:
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in details["loc"])[1:]
    if details["type"] != "extra_forbidden":
        return f"{place}: {details['msg'].removeprefix('Value error, ')}"
    known = _fields_at(kind, details["loc"][:-1])
    nearest = difflib.get_close_matches(str(details["loc"][-1]), known, n=1)
    advice = f"did you mean {nearest[0]}?" if nearest else f"the fields here are {', '.join(known)}"
    return f"{place}: unknown field; {advice}"


def _fields_at(model: type[BaseModel], location: Sequence[int | str]) -> list[str]:
    for name in (part for part in location if isinstance(part, str)):
        annotation = next(field.annotation for field in model.model_fields.values() if field.alias == name)
        candidates = (annotation, *get_args(annotation))
        model = next(c for c in candidates if isinstance(c, type) and issubclass(c, BaseModel))
    return [str(field.alias) for field in model.model_fields.values()]


def _anchored(value: Any, base: Path, field: str = "") -> Any:
    if isinstance(value, list):
        return [_anchored(item, base, field) for item in value]
    if not isinstance(value, dict) or field in _FREE_FORM:
        return uris.absolute(value, base) if field in _URI_FIELDS and value else value
    fields = {name: _anchored(item, base, name) for name, item in value.items()}
    if field == "evaluators" and suite.is_file(fields.get("suite") or ""):
        fields["suite"] = uris.absolute(fields["suite"], base)
    if field == "inspect" and inspect_task.file_of(fields["task"]):
        fields["task"] = uris.absolute(fields["task"], base)
    if field == "models":  # a fleet knows a model by the name that was written
        fields["displayName"] = fields.get("displayName") or fields["name"][-253:]
    if field in ("model", "models", "judge"):
        own_files = () if fields.get("endpoint") else ("name", "adapter", "baseConfig")
        for name in ("tokenizer", *own_files):
            if fields.get(name) and _is_folder(fields[name], base):
                fields[name] = uris.absolute(fields[name], base)
    return fields


def _is_folder(name: str, base: Path) -> bool:
    """As in transformers, a folder wins over a hub id of the same spelling."""
    is_here = (base / name).is_dir() or name.endswith((".pt", "config.json"))
    return name.startswith((".", "/", "~")) or (not uris.scheme(name) and is_here)


def make_importable(path: Path) -> None:
    """A team's metric may lie beside the manifest. It comes last, so it can shadow no installed module."""
    folder = str(path.absolute().parent)
    # An earlier manifest's folder may hold another module of the same name.
    sys.path[:] = [each for each in sys.path if each not in _made_importable]
    _made_importable[:] = [] if folder in sys.path else [folder]
    sys.path.extend(_made_importable)
