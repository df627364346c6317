"""A whole `evalrun run`, in processes of its own: a fleet of two checkpoints on one engine."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import PIPE
from typing import Any

from benchmarks.gpu import workloads
from benchmarks.gpu.records import Check
from benchmarks.gpu.stock import Answer, Stock
from evalrun.core.requests import GenerationRequest, LikelihoodRequest, Request

_NEW_TOKENS = 8
_COMMAND = [sys.executable, "-c", "import sys, evalrun.cli; sys.exit(evalrun.cli.main())", "run"]


def checks(checkpoints: Path, engine: str, on_gpu: bool, stock: Callable[[Path], Stock]) -> Iterator[Check]:
    name = f"evalrun run, a fleet on {engine}"
    with tempfile.TemporaryDirectory(dir=checkpoints.parent) as folder:
        manifest = _manifest(Path(folder), checkpoints, engine)
        # The log goes to the part's as it comes, so that a hang shows where it was.
        printed, command = Path(folder, "printed.json"), [*_COMMAND, "-f", str(manifest), "--json"]
        with (
            printed.open("w") as file,
            subprocess.Popen(command, stdout=file, stderr=PIPE, text=True) as process,
        ):
            log = [line for line in process.stderr or () if sys.stderr.write(line)]
        if process.returncode:
            yield Check(name, "FAILED", f"exit status {process.returncode}: {''.join(log[-1:]):.300}")
            return
        runs = list(json.loads(printed.read_text())["runs"].values())
        dtypes = [run["provenance"]["model"]["dtype"] for run in runs]
        starts = 1 + sum("engine starts anew" in line for line in log)
        is_right = starts == 1 and dtypes == ["bfloat16" if on_gpu else "float32"] * 2
        loads = " and ".join(f"{run['provenance']['inference']['loadSeconds']:.1f}" for run in runs)
        finding = (
            f"engines started: {starts}; dtype: auto gave {' and '.join(dtypes)}; loading took {loads} s"
        )
        yield Check(name, "passed" if is_right else "FAILED", finding)
        for run in runs:
            step = run["provenance"]["step"]
            yield stock(checkpoints / f"step-{step}").check(f"{name}, step {step}", *_answers(run))


def _manifest(folder: Path, checkpoints: Path, engine: str) -> Path:
    (rows := folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in workloads.rows()))
    common = {"dataset": {"uri": str(rows)}, "prompt": {"template": "{{ question }}"}}
    chosen = {"label": "chosen", "evalType": "key3_q_choices_a", "metrics": ["ll_choice_acc"]}
    asked = {"label": "asked", "evalType": "key2_qa", "metrics": ["exact_match"]}
    template = {
        "model": {"engine": engine},
        "evaluators": [chosen | common, asked | common | {"generation": {"maxTokens": _NEW_TOKENS}}],
        "output": {"uri": str(folder / "results")},
    }
    watched = {"uri": str(checkpoints), "pattern": "step-{step}", "settleSeconds": 0}
    head = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalFleet", "metadata": {"name": "gpu-check"}}
    (path := folder / "fleet.json").write_text(
        json.dumps(head | {"spec": {"checkpoints": watched, "template": template}})
    )
    return path


def _answers(run: Any) -> tuple[list[Request], list[Answer]]:
    """What the rows ask, and what the samples say that the model answered."""
    chosen, asked = (
        map(json.loads, Path(run["evaluators"][label]["samples"]).read_text().splitlines())
        for label in ("chosen", "asked")
    )
    requests: list[Request] = []
    answers: list[Answer] = []
    for row, scored, written in zip(workloads.rows(), chosen, asked, strict=True):
        requests += [LikelihoodRequest(row["question"], f" {choice}") for choice in row["choices"]]
        answers += scored["eval_details"]["ll_choice_acc"]["loglikelihoods"]
        requests.append(GenerationRequest(row["question"], _NEW_TOKENS))
        answers.append(written["generated_ans"])
    return requests, answers
