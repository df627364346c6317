"""Timing `evalrun run` on one evaluator, from start to exit, with an empty store."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

Fields = dict[str, Any]


def timed(rows: list[Fields], keys: Fields, evaluator: Fields, **spec: Any) -> tuple[float, Fields]:
    """Seconds, and the evaluator's part of the summary."""
    evaluator = {"label": "timed", "dataset": {"uri": "rows.jsonl", "keys": keys}, **evaluator}
    manifest = {
        "apiVersion": "evalrun.dev/v1alpha1",
        "kind": "EvalRun",
        "metadata": {"name": "benchmark"},
        "spec": {"evaluators": [evaluator], "output": {"uri": "results"}, **spec},
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        Path(folder, "run.yaml").write_text(json.dumps(manifest))
        command = [str(Path(sys.executable).with_name("evalrun")), "run", "-f", "run.yaml", "--json"]
        environment = {name: value for name, value in os.environ.items() if name != "OPENAI_API_KEY"}
        started = time.perf_counter()
        ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - started
    assert ended.returncode == 0, ended.stderr
    return seconds, json.loads(ended.stdout)["evaluators"]["timed"]
