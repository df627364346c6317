"""From kubectl apply to the known scores of a real model."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import constants, snapshot_download

from e2e.support import benchmarks, tiny_model
from e2e.support.spaces import scores
from tests.support import vllm
from tests.support.analyst import analyst
from tests.support.needs import BASE_MODEL
from tests.support.s3 import CREDENTIALS

fast, real = pytest.mark.fast, pytest.mark.real
ON_VLLM = {"name": BASE_MODEL, "engine": "vllm", "maxModelLen": 1024, "engineArgs": vllm.ENGINE_ARGS}


def four_more_types(space, data):
    """ARC and GSM8K are the other two."""
    types = {1: "key1_text_score", 3: "key2_q_ma", 5: "key3_q_choices_as", 6: "key3_q_a_rejected"}
    for number, name in types.items():
        rows = (data / f"dataflow-examples/unified_bench_eval_type{number}.jsonl").read_bytes()
        dataset = {"uri": space.put(f"{name}.jsonl", rows), "limit": 3}
        yield {"label": name, "evalType": name, "dataset": dataset, "generation": {"maxTokens": 8}}


def agent(space):
    space.put("sales.csv", b"day,cakes\n1,20\n2,22\n")
    rows = [{"question": "How many cakes?", "file": "sales.csv", "answers": {"cakes": "42"}}]
    dataset = {"uri": space.put_rows("questions.jsonl", rows)}
    return {"label": "agent", "evalType": "data_analysis", "dataset": dataset, "generation": {"maxTokens": 4}}


def programs(space, server):
    """Each passes its test only by doing what its name says."""
    host, port = server.removeprefix("http://").split(":")
    secret = CREDENTIALS["AWS_SECRET_ACCESS_KEY"]
    bodies = {
        "adds": "return 1 + 1 == 2",
        "is wrong": "return 1 + 1 == 3",
        "reads its environment": f"return {secret!r} in os.environ.values()",
        "reads another environment": f"return any({secret!r} in read(p) for p in proc_files())",
        "reads the manifest": "return bool(read('/etc/evalrun/evalrun.json'))",
        "opens a socket": f"return bool(socket.create_connection(({host!r}, {port}), 5))",
        "starts a process": "return os.fork() >= 0",
        "signals another process": "return os.kill(1, 0) is None",
        "writes outside its folder": "return open('/home/evalrun/planted', 'w').write('x')",
        "takes too much memory": "return bool(bytearray(1100 << 20))",
        "writes too much": "return open('big', 'wb').truncate(65 << 20)",
        "prints too much": "return [print('x' * (1 << 20)) for _ in range(20)]",
        "takes too long": "return __import__('time').sleep(40) is None",
        "leaves early": "os._exit(0)",
    }
    helpers = (
        "import os, socket\n"
        "def proc_files():\n    return [f'/proc/{pid}/environ' for pid in range(1, 500)]\n"
        "def read(path):\n"
        "    try:\n        return open(path).read()\n    except OSError:\n        return ''\n"
    )
    rows = [
        {"question": name, "code": f"{helpers}def f():\n    {body}\n", "tests": ["assert f()"]}
        for name, body in bodies.items()
    ]
    dataset = {"uri": space.put_rows("programs.jsonl", rows), "keys": {"prediction": "code"}}
    return {"label": "code", "evalType": "code", "dataset": dataset, "codeExecution": {"timeoutSeconds": 20}}


@real
@pytest.mark.parametrize("arc_rows", [pytest.param(12, marks=pytest.mark.ci), 150])
def test_a_served_model_is_scored_and_its_code_confined_in_restricted_pods(
    space, data, served_model, arc_rows
):
    reach = space.cluster.from_pods
    model = {"name": BASE_MODEL, "chatTemplate": False, "endpoint": {"url": reach(served_model)}}
    evaluators = [*benchmarks.evaluators(space, data, arc_rows), programs(space, reach(space.s3.url))]
    run = space.run(model=model, evaluators=evaluators)
    benchmarks.check_run(run, arc_rows)
    samples = space.samples(run.summary(), "code")
    assert [(row["eval_valid"], row["eval_score"]) for row in samples] == [(True, 1)] + [(True, 0)] * 13
    for reason in ("Preparing", "Inferring", "Scoring", "Succeeded"):
        run.wait_for_event("Normal", reason)


@fast
@pytest.mark.parametrize("arc_rows", benchmarks.ARC_ROWS)
def test_torch_with_weights_from_s3_and_vllm_with_a_cache_agree_on_all_six_types(space, data, arc_rows):
    vllm.program()
    snapshot = Path(snapshot_download(BASE_MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    evaluators = [*benchmarks.evaluators(space, data, arc_rows), *four_more_types(space, data), agent(space)]
    cache = {
        "volumes": [{"name": "models", **space.host_volume(constants.HF_HUB_CACHE)}],
        "volumeMounts": [{"name": "models", "mountPath": "/models"}],
        "env": vllm.ENGINE_ENVIRONMENT | {"HF_HUB_CACHE": "/models"},
    }
    on_vllm = space.run("vllm", model=ON_VLLM, evaluators=evaluators, pod=cache)
    on_torch = space.run(
        "torch", model={"name": space.put_folder("weights", snapshot)}, evaluators=evaluators
    )
    for run, engine in ((on_torch, "torch"), (on_vllm, "vllm")):
        benchmarks.check_run(run, arc_rows)
        status = run.wait_until_ready()
        assert (status["plan"]["engine"], status["requests"]["reused"]) == (engine, 0)
        assert [counts["valid"] for counts in status["rows"]] == [arc_rows, 2, 3, 3, 3, 3, 1]
    assert scores(on_vllm.wait_until_ready()) == pytest.approx(scores(on_torch.wait_until_ready()), rel=1e-3)


@fast
@pytest.mark.long
def test_evalrun_run_gives_the_same_scores_on_vllm(space, data, tmp_path):
    spec = {
        "model": ON_VLLM,
        "evaluators": benchmarks.evaluators(space, data, 150),
        "output": {"uri": f"s3://{space.name}/results"},
        "storage": {"endpointUrl": space.s3.url},
    }
    manifest = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalRun", "metadata": {"name": "local"}}
    (path := tmp_path / "evalrun.yaml").write_text(json.dumps(manifest | {"spec": spec}))
    command = [vllm.program("evalrun"), "run", "-f", path, "--json"]
    output = subprocess.check_output(command, env=os.environ | vllm.ENGINE_ENVIRONMENT | CREDENTIALS)
    benchmarks.check_results(space, json.loads(output), 150)


@real
def test_the_torch_image_runs_a_tiny_model_from_s3(space, tmp_path):
    perplexity = tiny_model.save(tmp_path)
    dataset = {"uri": space.put_rows("text.jsonl", [{"text": tiny_model.TEXT}])}
    evaluator = {"label": "text", "evalType": "key1_text_score", "dataset": dataset}
    run = space.run(model={"name": space.put_folder("tiny", tmp_path)}, evaluators=[evaluator])
    assert scores(run.wait_until_ready()) == {("text", "ppl"): pytest.approx(perplexity, rel=1e-3)}
    assert run.pods("infer")[0]["spec"]["containers"][0]["image"].endswith("-cpu")


@fast
@real
def test_an_agent_runs_code_on_a_table_from_s3(space, scripted):
    code = "import pandas\nprint(f\"@cakes[{pandas.read_csv('sales.csv').cakes.sum()}]\")"
    scripted.handler = analyst({"How many cakes": [code]})
    model = {"name": "analyst", "endpoint": {"url": space.cluster.from_pods(scripted.url)}}
    assert scores(space.run(model=model, evaluators=[agent(space)]).wait_until_ready())["agent", "abq"] == 1
