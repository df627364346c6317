"""What a command's argument names: a summary, a folder of results, or an EvalRun on the cluster."""

import os
import re
from pathlib import Path

from evalrun.core import extras
from evalrun.core.errors import InvalidInput
from evalrun.results import reader, stored
from evalrun.storage import Storage, uris

_RUN_NAME = re.compile(r"(?:([a-z0-9][a-z0-9-]*)/)?([a-z0-9][a-z0-9.-]*)(?<!\.json)")


def results(storage: Storage, argument: str) -> list[reader.Result]:
    """Newest first."""
    uri = resolve(argument)
    is_file = uris.scheme(uri) in ("http", "https") or (uri.endswith(".json") and not os.path.isdir(uri))
    return [reader.load(storage, uri)] if is_file else stored.below(storage, uri)


def resolve(argument: str) -> str:
    """A path that exists wins over a run of the same name."""
    name = _RUN_NAME.fullmatch(argument)
    has_cluster = os.environ.get("KUBECONFIG") or Path("~/.kube/config").expanduser().exists()
    if not name or not has_cluster or os.path.exists(argument):
        return uris.absolute(argument, Path.cwd())
    extras.require("python", ("kubernetes",), f"There is no file {argument}. Looking for a run of that name")
    from evalrun.launch import cluster

    try:
        return cluster.results_uri(name[1], name[2])
    except InvalidInput as error:
        raise InvalidInput(f"There is no file {argument}. {error}", error.reason) from error
