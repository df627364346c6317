"""`evalrun init`."""

import io
import os
import shlex
import sys
from itertools import islice
from pathlib import Path

from ruamel.yaml import YAML

from evalrun.cli import flags
from evalrun.core.errors import InvalidInput
from evalrun.datasets import read_records
from evalrun.evaluators.builtin.types.detection import guess
from evalrun.launch import manifest
from evalrun.results import formatting
from evalrun.storage import Storage, uris
from evalrun_api.evaluator import Dataset

_ROWS_READ = 200
_SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main(dataset: str, model: str | None, endpoint: str | None, output: str) -> int:
    if output != "-" and os.path.exists(output):
        raise InvalidInput(f"{output} exists. Name another file with -o.")
    uri = uris.absolute(dataset, Path.cwd())
    records = islice(read_records(Storage(), Dataset(uri=uri)), _ROWS_READ)
    eval_type, keys = guess([record.columns for record in records])
    mapped = {key: column for key, column in keys.items() if key != column or key == "prediction"}
    location = uri if uris.scheme(uri) else os.path.relpath(uri, Path(output).parent)
    needs_model = "prediction" not in keys and eval_type != "arena"
    needs_judge = "rubric" in keys or "response" in keys
    roles = ["model"] * needs_model + ["judge"] * needs_judge
    spec = {each: flags.model_fields(model or _SMALL_MODEL, endpoint) for each in roles}
    document = flags.document(uris.shown(uri).rpartition("/")[2].partition(".")[0], spec)
    evaluator = {"label": document["metadata"]["name"], "evalType": eval_type}
    evaluator["dataset"] = {"uri": location} | ({"keys": mapped} if mapped else {})
    document["spec"] = spec | {"evaluators": [evaluator], "output": {"uri": "results"}}
    manifest.validated("The guessed manifest", document)
    YAML().dump(document, text := io.StringIO())
    if output == "-":
        print(text.getvalue(), end="")
    else:
        Path(output).write_text(text.getvalue(), "utf-8")
    found = ", ".join(f"{key} in {column!r}" for key, column in keys.items())
    advice = "" if output == "-" else f" Check it with `evalrun validate -f {shlex.quote(output)}`."
    print(formatting.inert(f"Guessed {eval_type}, with {found}.{advice}"), file=sys.stderr)
    return 0
