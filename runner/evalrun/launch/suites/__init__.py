"""Replacing a spec's suites by their evaluators. The built-in ones are the YAML files beside this module."""

import difflib
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import charset_normalizer
from pydantic import ValidationError

from evalrun.core import yaml_files
from evalrun.core.errors import InvalidInput
from evalrun.launch import manifest
from evalrun.plan.execution import Execution
from evalrun.storage import Storage, uris
from evalrun_api import catalog, suite
from evalrun_api.evaluator import Evaluator
from evalrun_api.spec import EvalRun

Fields = dict[str, Any]
PINNED_FILE = "suites.json"
MOST_BYTES = 2**20
_FOLDER = Path(__file__).parent


def built_in() -> dict[str, Fields]:
    """Each with its title and its evaluators."""
    return {path.stem: _parsed(path.stem, path.read_text("utf-8")) for path in sorted(_FOLDER.glob("*.yaml"))}


def expanded(run: EvalRun) -> EvalRun:
    storage = Execution(run, "").storage
    return _expanded(run, lambda name: _text(storage, name))


def pinned(execution: Execution) -> Execution:
    """For a pod. The first keeps a copy of the suites, so that an edit cannot reach a later stage."""
    names = {each.suite for each in execution.spec.evaluators if each.suite}
    if not names:
        return execution
    storage, uri = execution.storage, execution.uri(PINNED_FILE)
    is_kept = storage.exists(uri)
    # A signed URL holds a secret, so the copy goes by its shown form.
    texts = json.loads(storage.read(uri))["suites"] if is_kept else {}
    texts |= {uris.shown(name): _text(storage, name) for name in names if uris.shown(name) not in texts}
    run = _expanded(execution.run, lambda name: texts[uris.shown(name)])
    if not is_kept:
        storage.write(uri, json.dumps({"formatVersion": 1, "suites": texts}).encode())
    return replace(execution, run=run)


def _expanded(run: EvalRun, text_of: Callable[[str], str]) -> EvalRun:
    if not any(each.suite for each in run.spec.evaluators):
        return run
    fields = run.model_dump(mode="json", exclude_unset=True)
    fields["spec"]["evaluators"] = [
        member.model_dump(mode="json", exclude_unset=True)
        for entry in run.spec.evaluators
        for member in (_members(entry, text_of(entry.suite)) if entry.suite else [entry])
    ]
    whole = manifest.validated("The manifest, with its suites' evaluators,", fields)
    assert isinstance(whole, EvalRun)
    return whole


def _members(entry: Evaluator, text: str) -> list[Evaluator]:
    assert entry.suite
    shared = {k: v for k, v in entry.model_dump(exclude_defaults=True).items() if k in suite.SHARED}
    listed = [_member(each, shared, entry.label) for each in _parsed(entry.suite, text)["evaluators"]]
    members = _anchored(entry.suite, listed)
    if entry.label == suite.default_label(entry.suite):
        return members
    return [each.model_copy(update={"label": f"{entry.label}.{each.label}"}) for each in members]


def _member(own: Fields, shared: Fields, label: str) -> Fields:
    if "dataset" in shared and isinstance(own.get("dataset"), dict):  # the entry's choice of rows wins
        own = own | {"dataset": {k: v for k, v in own["dataset"].items() if k not in ("limit", "sample")}}
    fields: Fields = catalog.merged(own, shared)
    if not (own.get("benchmark") or own.get("lmEval") or own.get("mirror")):
        fields.pop("mirror", None)
    overall = own.get("overall") or {}
    return fields | {"overall": overall | {"suite": label} if isinstance(overall, dict) else overall}


def _anchored(name: str, evaluators: list[Fields]) -> list[Evaluator]:
    """Checked as a manifest's are, with paths that start at the file's folder, which may be on S3."""
    spec = {"model": {"name": "any"}, "evaluators": evaluators}
    head = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalRun", "metadata": {"name": "suite"}}
    scheme = uris.scheme(name)
    # Anchoring knows only paths, so s3://bucket/folder takes part as /s3:/bucket/folder.
    base = Path(f"/{uris.parent(uris.shown(name))}")
    fields, subject = head | {"spec": spec}, f"The suite {uris.shown(name)}"
    try:
        EvalRun.model_validate(fields)
    except ValidationError as error:
        listed = "".join(f"\n  {each.removeprefix('spec.')}" for each in manifest.problems(EvalRun, error))
        raise InvalidInput(f"{subject} is not valid:{listed}", "InvalidSpec") from error
    run = manifest.anchored(subject, fields, base if scheme else Path(name).parent)
    assert isinstance(run, EvalRun)
    texts = (each.model_dump_json(exclude_unset=True) for each in run.spec.evaluators)
    return [Evaluator.model_validate_json(text.replace(f'"/{scheme}:/', f'"{scheme}://')) for text in texts]


def _text(storage: Storage, name: str) -> str:
    if not suite.is_file(name):
        known = sorted(path.stem for path in _FOLDER.glob("*.yaml"))
        if name in known:
            return (_FOLDER / f"{name}.yaml").read_text("utf-8")
        guess = "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(name, known, 1))
        advice = f"The built-in ones are {', '.join(known)}, and a file's name ends in .yaml."
        raise InvalidInput(f"There is no suite {name}.{guess} {advice}", "InvalidSpec")
    if len(content := storage.read(name, MOST_BYTES + 1)) > MOST_BYTES:
        raise InvalidInput(f"The suite {uris.shown(name)} is larger than 1 MiB.", "InvalidSpec")
    if (text := charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16"]).best()) is None:
        raise InvalidInput(f"Save the suite {uris.shown(name)} as UTF-8.", "InvalidSpec")
    return str(text)


def _parsed(name: str, text: str) -> Fields:
    subject = f"The suite {uris.shown(name)}"
    documents = yaml_files.documents(text, subject, "InvalidSpec")
    if len(documents) > 1:
        raise InvalidInput(f"{subject} must be one YAML document; it has {len(documents)}.", "InvalidSpec")
    document = documents[0] if documents else None
    fields: Any = {"evaluators": document} if isinstance(document, list) else document
    listed = fields.get("evaluators") if isinstance(fields, dict) else None
    if not listed or not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        problem = "must hold `evaluators:`, a list like a manifest's"
    elif unknown := sorted(map(str, fields.keys() - {"title", "evaluators"})):
        problem = (
            f"has the unknown field {unknown[0]}; it takes title and evaluators, and is named by its file"
        )
    elif any(each.get("suite") for each in listed):
        problem = "names another suite; list both in the manifest"
    else:
        return dict(fields)
    raise InvalidInput(f"{subject} {problem}.", "InvalidSpec")
