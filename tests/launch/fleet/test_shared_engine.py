"""A fleet on this machine keeps one process for its checkpoints."""

import json
import os
import signal

import pytest

from evalrun.core.requests import LikelihoodRequest
from evalrun.launch import local, manifest
from evalrun.launch.fleet import local as fleets
from tests.support import models, training
from tests.support.reference import Reference

pytestmark = pytest.mark.model


def test_a_broken_checkpoint_and_one_that_the_process_dies_on_fail_alone(tmp_path, monkeypatch):
    base = models.tiny(tmp_path / "base")
    folders = [training.save_checkpoint(base, tmp_path / f"m{n}", seed=n) for n in range(4)]
    killed, _, broken, last = folders
    (cut := broken / "model.safetensors").write_bytes(cut.read_bytes()[:-1000])
    template = {"evaluators": [training.choices(tmp_path / "rows.jsonl", training.QUESTIONS)]}
    template |= {"model": {"chatTemplate": False}, "output": {"uri": "out"}}
    document = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalFleet", "metadata": {"name": "fleet"}}
    document["spec"] = {"template": template, "models": [{"name": str(each)} for each in folders]}
    (path := tmp_path / "fleet.yaml").write_text(json.dumps(document))
    processes, start = [], fleets.StageProcess

    def noting(*arguments):
        processes.append(process := start(*arguments))
        return process

    def killing_the_first(process, *arguments):
        if len(processes) == 1:
            os.kill(process.popen.pid, signal.SIGKILL)
        follow(process, *arguments)

    follow = start.follow
    monkeypatch.setattr(start, "follow", killing_the_first)
    monkeypatch.setattr(fleets, "StageProcess", noting)

    result = fleets.run(manifest.load_any(path), lambda run, stage: local.run(run, lambda _: id, stage))

    first, second = result.failures.values()
    assert (killed.name in next(iter(result.failures)), "was killed" in first.message) == (True, True)
    assert (second.reason, second.is_invalid_input) == ("ModelInvalid", True)
    assert [each.popen.poll() is not None for each in processes] == [True, True]
    _, summary = result.runs.values()
    asked = [(f"{row['question']}\nAnswer:", f" {c}") for row in training.QUESTIONS for c in row["choices"]]
    reference = Reference(str(last))
    expected = [reference.likelihood(LikelihoodRequest(*pair)) for pair in asked]
    assert training.likelihoods(summary.model_dump()) == pytest.approx(expected, abs=1e-3)
