"""How a model is laid over a pod's GPUs, and over nodes."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from evalrun.engines.vllm.arguments import engine_arguments
from evalrun.plan import format as plans
from evalrun.plan.sizing import fit
from evalrun.plan.sizing.sizer import Sizer
from evalrun.stages import prepare
from tests.plan.sizing.test_fit import execution, llama, refusal
from tests.support import models


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "settings", "count", "gib", "copies"),
    [
        ("8b", {}, 8, 80, (8, 1)),
        ("8b", {}, 3, 80, (3, 1)),
        ("8b", {}, 4, 24, (2, 2)),
        ("8b", {}, 8, None, (2, 4)),
        ("70b", {}, 8, 80, (2, 4)),
        ("70b", {}, 2, 80, (1, 2)),
        ("8b", {"engineArgs": {"tensor_parallel_size": 4}}, 4, 80, (1, 4)),
        ("8b", {"engineArgs": {"tensor_parallel_size": 2}}, 4, 80, (2, 2)),
        ("8b", {"engineArgs": {"data_parallel_size": 2}}, 8, 80, (2, 4)),
        ("8b", {"engine": "torch"}, 2, 80, (2, 1)),
    ],
)
def test_a_small_model_runs_as_copies(name, settings, count, gib, copies):
    """In bfloat16 the two take 15 and 131 GiB."""
    run = execution(llama(name, **settings), count, gib and f"{gib}Gi")
    prepare.write_plan(run)
    gpu = fit.Gpu(gib * fit.GIB, "the test") if gib else fit.LARGEST
    assert Sizer(run, plans.load(run), "model").copies(gpu) == copies


def test_nodes_count_toward_what_fits():
    assert "set spec.nodes" in refusal(execution(llama("405b"), 8, "80Gi"))
    run = execution(llama("405b"), 8, "80Gi", nodes=2)
    assert (prepare.write_plan(run).missing, run.all_gpus("model")) == (1, 16)


@pytest.mark.parametrize(
    ("arguments", "count", "nodes", "words"),
    [
        ({"tensor_parallel_size": 4}, 2, 1, "asks for 4 GPUs, but it has 2"),
        ({"data_parallel_size": 0}, 2, 1, "whole number"),
        ({"tensor_parallel_size": 3}, 2, 2, "4 devices of its 2 nodes"),
        ({"tensor_parallel_size": 2, "pipeline_parallel_size": 1}, 2, 2, "4 devices of its 2 nodes"),
        ({"data_parallel_size": 2}, 2, 2, "raise spec.shards"),
        ({}, 0, 2, "torch engine cannot span 2 nodes"),
    ],
)
def test_a_layout_that_cannot_work_is_refused_in_prepare(arguments, count, nodes, words):
    assert words in refusal(execution(llama("8b", engineArgs=arguments), count, nodes=nodes), "InvalidSpec")


@pytest.mark.parametrize(
    ("given", "tensor", "pipeline"),
    [({}, 8, 2), ({"tensor_parallel_size": 16}, 16, 1), ({"pipeline_parallel_size": 4}, 4, 4)],
)
def test_layers_are_divided_across_nodes_and_tensors_within_one(given, tensor, pipeline):
    nodes = SimpleNamespace(count=2, address="127.0.0.1")
    chosen = engine_arguments(replace(models.config("m", gpus=8, engineArgs=given), nodes=nodes), 8, given)
    assert (chosen["tensor_parallel_size"], chosen["pipeline_parallel_size"]) == (tensor, pipeline)
