"""Manifests made from command-line flags."""

import re
from typing import Any

from evalrun_api.base import GROUP, VERSION

Fields = dict[str, Any]


def model_fields(name: str, endpoint: str | None) -> Fields:
    return {"name": name} | ({"endpoint": {"url": endpoint}} if endpoint else {})


def document(subject: str, spec: Fields) -> Fields:
    """The run is named after the last part of `subject`, a model or a file."""
    name = re.sub(r"[^a-z0-9]+", "-", subject.rstrip("/").rpartition("/")[2].lower())[:63].strip("-")
    head = {"apiVersion": f"{GROUP}/{VERSION}", "kind": "EvalRun"}
    return head | {"metadata": {"name": name or "run"}, "spec": spec}
