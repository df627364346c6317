"""The job that evalrun is for: checkpoints on vLLM, sized in prepare, from a manifest on a cluster."""

import json
import math
from pathlib import Path

import pytest

from e2e.support import sums
from e2e.support.fast_pod import SIDECAR
from e2e.support.kubectl import eventually, patch_status
from e2e.support.spaces import ready, scores
from tests.support import families, needs, training, vllm
from tests.support.reference import Reference

pytestmark = pytest.mark.fast
THOUGHT, ANSWER = "The answer is 3.\n\nNo.", "18"


@pytest.fixture(scope="module")
def rows(data):
    """GSM8K's first three. Their answers are 18, 3 and 70000."""
    return [json.loads(line) for line in (data / "gsm8k/test.jsonl").read_text().splitlines()[:3]]


@pytest.fixture(scope="module")
def thinker(rows, tmp_path_factory):
    """A Qwen3 that thinks of the second row's answer, and then gives the first row's."""
    vllm.program()
    questions = [row["question"] for row in rows]
    return Path(families.build("qwen3", tmp_path_factory.mktemp("qwen3"), questions, THOUGHT, ANSWER))


def gsm8k(space, rows, **generation):
    return {
        "label": "gsm8k",
        "evalType": "key2_qa",
        "dataset": {"uri": space.put_rows("gsm8k.jsonl", rows), "keys": {"target": "answer"}},
        "prompt": {"template": "{{ question }}"},
        "generation": {"maxTokens": 8, "thinkingTokens": 64, "stop": ["\n\n"]} | generation,
    }


def test_real_checkpoints_share_a_vllm_and_the_one_that_diverged_is_blocked(
    space, prometheus, data, tmp_path
):
    space.cluster.advertise_gpus(1)
    paragraphs = (data / "wikitext-2/test.txt").read_text().splitlines()
    texts = [" ".join(line.split()[:30]) for line in paragraphs if len(line) > 300][:16]
    folders = training.diverging(needs.BASE_MODEL, tmp_path, texts[8:])
    for step, folder in folders.items():
        space.put_folder(f"train/step-{step}", folder)
    choices = training.arc(tmp_path / "arc.jsonl", 8)
    questions = list(map(json.loads, (tmp_path / "arc.jsonl").read_text().splitlines()))
    choices["dataset"]["uri"] = space.put_rows("arc.jsonl", questions)
    held_out = {"uri": space.put_rows("wiki.jsonl", [{"text": text} for text in texts[:8]])}
    wiki = {"label": "wiki", "evalType": "key1_text_score", "metrics": ["bits_per_byte"], "dataset": held_out}
    gate = {"evaluator": "wiki", "metric": "bits_per_byte", "maxDrop": 0.05}
    template = {
        "model": {"engineArgs": vllm.ENGINE_ARGS},
        "resources": {"limits": {"nvidia.com/gpu": 1}},
        "pod": {"env": vllm.ENVIRONMENT},
        "evaluators": [choices, wiki],
        "gates": [gate | {"baseline": {"previousCheckpoint": True}}],
    }
    watched = {"uri": f"s3://{space.name}/train", "pattern": "step-{step}", "settleSeconds": 0}

    fleet = space.fleet("training", template, checkpoints=watched | {"scanSeconds": 3600}, maxConcurrent=2)
    # Meanwhile, what transformers says in float32.
    expected = {step: by_transformers(folder, questions, texts[:8]) for step, folder in folders.items()}
    fleet.wait_for("GateBlocked")

    runs = {run["spec"]["step"]: run["status"] for run in space.items("evalruns")}
    assert {step: ready(run)["reason"] for step, run in runs.items()} == {0: "Succeeded", 2: "GateBlocked"}
    assert [each["verdict"] for each in runs[2]["gates"]] == ["failed"]
    (pod,) = space.items("pods", "--selector=evalrun.dev/stage=infer")
    log = space.cluster.fast_node.log(space.name, pod["metadata"]["name"])
    assert (b"(EngineCore pid=" in log, b"starts anew" in log) == (True, False)
    requests = pod["spec"]["containers"][0]["resources"]["requests"]
    assert (requests["cpu"], requests.keys() >= {"memory", "ephemeral-storage"}) == ("3", True)
    for step, run in runs.items():
        summary, (likelihoods, bits) = json.loads(space.read(run["resultsUri"])), expected[step]
        model = summary["provenance"]["model"]
        assert (model["engine"], model["dtype"], summary["requests"]["reused"]) == ("vllm", "bfloat16", 0)
        samples = space.samples(summary, "choices")
        for question, row, wanted in zip(questions, samples, likelihoods, strict=True):
            found = row["eval_details"]["ll_choice_acc"]["loglikelihoods"]
            assert found == pytest.approx(wanted, rel=0.04, abs=0.4)
            assert row["eval_score"] == (found.index(max(found)) == question["label"])
        assert scores(run) == {
            ("choices", "ll_choice_acc"): sum(row["eval_score"] for row in samples) / len(samples),
            ("wiki", "bits_per_byte"): pytest.approx(bits, rel=0.02),
        }
    assert expected[2][1] > 1.1 * expected[0][1], "so the first weights could not pass for the second"

    for score in scores(runs[0]):
        curve = {step: pytest.approx(scores(run)[score]) for step, run in runs.items()}
        eventually(lambda s=score, c=curve: prometheus.curve(space.name, "training", *s) == c, "the curve")
    blocking = f'evalrun_gate_blocking{{namespace="{space.name}", verdict="failed"}} == 1'
    eventually(lambda: len(prometheus.query(blocking)) == 1, "the gate in Prometheus")


def by_transformers(folder, questions, texts):
    """Each question's log-likelihoods, and the texts' bits per byte."""
    model = Reference(str(folder))
    likelihoods = [
        [model.continuation(f"{row['question']}\nAnswer:", f" {choice}") for choice in row["choices"]]
        for row in questions
    ]
    start = model.tokenizer.bos_token_id
    nats = -sum(model.score([start, *tokens], len(tokens)) for tokens in map(model.encode, texts))
    return likelihoods, nats / math.log(2) / len("".join(texts).encode())


@pytest.mark.long
def test_a_thinking_model_on_vllm_is_scored_on_its_answers(space, rows, thinker):
    model = {"name": space.put_folder("thinker", thinker), "engine": "vllm"}
    run = space.run(model=model, evaluators=[gsm8k(space, rows)], pod={"env": vllm.ENGINE_ENVIRONMENT})
    status = run.wait_until_ready()
    samples = space.samples(run.summary(), "gsm8k")
    assert [row["eval_score"] for row in samples] == [1, 0, 0]
    assert all(THOUGHT in row["generated_ans"] for row in samples)
    assert scores(status) == {("gsm8k", "math_verify"): pytest.approx(1 / 3)}
    assert (status["plan"]["engine"], status["rows"][0]["truncated"]) == ("vllm", 0)

    size, stored = status["plan"]["size"], (thinker / "model.safetensors").stat().st_size
    assert 0.99 * stored < size["downloadBytes"] == size["weightBytes"] < stored
    assert 72 < size["window"] < 512
    (container,) = run.pods("infer")[0]["spec"]["containers"]
    assert container["resources"]["requests"].keys() == {"cpu", "memory", "ephemeral-storage"}


@pytest.mark.long
def test_what_stops_vllm_at_its_start_is_told_in_its_own_words(space, rows, thinker):
    arguments = {"num_gpu_blocks_override": 2}
    model = {"name": space.put_folder("thinker", thinker), "engine": "vllm", "engineArgs": arguments}
    # vLLM's core then has a process of its own, as on a GPU, and its reason is only in the log.
    run = space.run(model=model, evaluators=[gsm8k(space, rows)], pod={"env": vllm.ENVIRONMENT})
    run.wait_for_event("Warning", run.wait_until_failed()["reason"])
    conditions, events = run.describe().split("Events:")
    assert "KV cache is needed" in conditions
    assert "KV cache is needed" in events
    assert len(run.pods("infer")) == 1


def test_a_model_too_large_for_its_gpu_fails_in_prepare(space, rows, thinker):
    space.cluster.advertise_gpus(0)
    run = space.run(
        model={"name": space.put_folder("thinker", thinker)},
        evaluators=[gsm8k(space, rows, thinkingTokens=30000)],
        resources={"limits": {"nvidia.com/gpu": 1}},
        stages={"infer": {"gpuMemory": "8Mi"}},
    )
    run.wait_for_event("Warning", "ModelTooLarge")
    assert "shorten the requests" in run.describe()
    assert run.pods("infer") == []
    run.apply(stages={"infer": {"gpuMemory": "80Gi"}}).wait_for("NoGpuAvailable")


def test_a_sidecar_that_never_ends_holds_up_no_stage(space):
    run = space.run(
        evaluators=[sums.evaluator(space, recorded=True)], pod={"annotations": {SIDECAR: "proxy"}}
    )
    assert scores(run.wait_until_ready()) == {("sums", "exact_match"): 1}
    eventually(lambda: not space.items("pods"), "the pods to go")


@pytest.mark.long
def test_a_pod_that_dies_without_a_report_leaves_its_last_lines(space):
    run = space.run(evaluators=[sums.evaluator(space, recorded=True)], pod={"env": {"PYTHONHOME": "/none"}})
    assert "No module named 'encodings'" in ready(run.wait_for("StageFailed"))["message"]


@pytest.mark.long
def test_a_second_eviction_for_disk_space_ends_the_run(space, adder):
    adder.hold_after(0)
    run = space.run(model=adder.spec(), evaluators=[sums.evaluator(space)])
    eviction = {
        "phase": "Failed",
        "reason": "Evicted",
        "message": "The node was low on resource: ephemeral-storage.",
        "conditions": [{"type": "DisruptionTarget", "status": "True"}],
    }
    for reason in ("Evicted", "OutOfDisk"):
        (pod,) = eventually(
            lambda: [p for p in run.pods("infer") if p["status"]["phase"] == "Running"], "a pod"
        )
        patch_status("pod", pod["metadata"]["name"], eviction, "-n", space.name)
        run.wait_for_event("Warning", reason)
    assert "HF_HOME" in run.wait_until_failed()["message"]
    eventually(lambda: not run.pods("infer"), "its pods to go")
