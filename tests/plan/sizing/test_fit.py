"""prepare, on checkpoints that have a real model's tensors in their headers and no values."""

import json
import math
import os
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st

from evalrun.core.errors import InvalidInput
from evalrun.core.requests import GenerationRequest, LikelihoodRequest, RollingRequest
from evalrun.launch import local
from evalrun.models import pinning
from evalrun.plan import format as plans
from evalrun.plan.execution import Execution
from evalrun.plan.sizing import fit, lengths, weights
from evalrun.stages import prepare
from evalrun.storage import Storage
from evalrun_api.model import Model
from evalrun_api.spec import EvalRun
from evalrun_api.workload import Resources, Stage
from tests.support.needs import BASE_MODEL

GIB = 2**30
# Meta's parameter counts are 8,030,261,248 and 70,553,706,496.
LLAMAS = {"8b": (32, 4096, 32, 14336), "70b": (80, 8192, 64, 28672), "405b": (126, 16384, 128, 53248)}


def llama(name, **more):
    layers, width, heads, inner = LLAMAS[name]
    config = {"num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": heads}
    config |= {"num_key_value_heads": 8, "max_position_embeddings": 131072, "torch_dtype": "bfloat16"}
    shapes = {"model.embed_tokens": [128256, width], "lm_head": [128256, width], "model.norm": [width]}
    each = {"q": [width, width], "k": [1024, width], "v": [1024, width], "o": [width, width]}
    each |= {
        "gate": [inner, width],
        "up": [inner, width],
        "down": [width, inner],
        "n1": [width],
        "n2": [width],
    }
    shapes |= {f"model.layers.{i}.{part}": shape for i in range(layers) for part, shape in each.items()}
    header = {
        k: {"dtype": "BF16", "shape": v, "data_offsets": [0, 2 * math.prod(v)]} for k, v in shapes.items()
    }
    text = json.dumps(header).encode()
    (folder := Path(name).absolute()).mkdir(exist_ok=True)
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text)
    (folder / "tokenizer.model").touch()
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    return {"name": str(folder)} | more


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def execution(model, count=1, memory=None, tokens=100, task=None, **fields):
    Path("rows.jsonl").write_text(json.dumps({"question": "1 + 1?", "target": "2"}))
    evaluator = {"label": "qa", "evalType": "key2_qa", "dataset": {"uri": os.path.abspath("rows.jsonl")}}
    spec = {
        "model": model,
        "evaluators": [evaluator | {"generation": {"maxTokens": tokens}} | (task or {})],
        "output": {"uri": os.path.abspath("out")},
        "resources": {"limits": {"nvidia.com/gpu": count}},
        "stages": {"infer": {"gpuMemory": memory}},
    }
    run = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalRun", "metadata": {"name": "run"}}
    return Execution(EvalRun.model_validate(run | {"spec": spec | fields}), "id")


def refusal(run, reason="ModelTooLarge", **options):
    with pytest.raises(InvalidInput) as raised:
        prepare.write_plan(run, **options)
    assert (raised.value.reason, list(Path().glob("out/**/plan*"))) == (reason, [])
    return raised.value.message


def test_a_model_is_sized_by_its_tensors_and_the_longest_request():
    run = execution(llama("8b"), memory="24Gi")
    size = prepare.write_plan(run).size
    assert (size.weight_bytes, size.download_bytes) == (2 * 8_030_261_248, 0)
    assert 100 < size.window == plans.load(run).longest_request < 200
    assert size.kv_cache_bytes == size.window * 128 * 1024
    assert prepare.still_needed(run).size == size


def test_likelihoods_are_bounded_apart_from_replies():
    Path("texts.jsonl").write_text(json.dumps({"text": "a" * 50}))
    texts = {
        "label": "text",
        "evalType": "key1_text_score",
        "dataset": {"uri": os.path.abspath("texts.jsonl")},
    }
    replies = execution(llama("8b"), tokens=1000).spec.evaluators[0].model_dump(exclude_defaults=True)
    prepare.write_plan(run := execution(llama("8b"), evaluators=[replies, texts]))
    plan = plans.load(run)
    assert 50 < plan.longest_scored < 100 < 1000 < plan.longest_request < 1100


def test_a_model_on_the_hub_is_sized_by_its_published_parameters():
    size = prepare.write_plan(execution({"name": BASE_MODEL}, count=0)).size
    assert (size.download_bytes, size.weight_bytes) == (2 * 134_515_008, 4 * 134_515_008)


@pytest.mark.parametrize(
    ("name", "memory", "tokens", "needed"),
    [
        ("70b", "80Gi", 100, 2),
        ("70b", "80Gi", 100_000, 4),
        ("70b", "24Gi", 100, 8),
        ("405b", "141Gi", 100, 8),
    ],
)
def test_a_refusal_names_the_gpus_with_which_it_passes(name, memory, tokens, needed):
    message = refusal(execution(llama(name), needed // 2, memory, tokens))
    assert f"It needs {needed} GPUs of {memory[:-2]} GiB: set spec.resources." in message
    assert ("shorten the requests" in message) == (tokens > 100)
    assert prepare.write_plan(execution(llama(name), needed, memory, tokens)).missing == 1


def test_with_gpus_of_unknown_size_only_what_none_could_hold_is_refused(caplog):
    message = refusal(execution(llama("405b")))
    assert "288 GiB, was assumed; state it in spec.stages.infer.gpuMemory" in message
    assert "4 GPUs of 288 GiB, or 16 GPUs of 80 GiB" in message
    prepare.write_plan(execution(llama("70b")))
    assert "spec.model needs 2 GPUs of 80 GiB" in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {"engine": "vllm", "quantization": "fp8"},
        {"engineArgs": {"cpu-offload-gb": 70}},
    ],
)
def test_settings_that_make_room_are_counted(settings):
    assert prepare.write_plan(execution(llama("70b", **settings), memory="80Gi")).missing == 1


@pytest.mark.parametrize(
    ("settings", "count", "words"),
    [
        ({"dtype": "float32"}, 1, "its weights take 29.9 GiB"),
        ({"dtype": "float32", "engine": "torch"}, 2, "set spec.model.engine to vllm"),
        ({"engineArgs": {"gpu_memory_utilization": 0.5}}, 1, "raise engineArgs.gpu_memory_utilization"),
    ],
)
def test_settings_that_take_room_are_named(settings, count, words):
    assert words in refusal(execution(llama("8b", **settings), count, "24Gi"))


def test_a_count_of_gpus_that_does_not_divide_the_heads_is_refused():
    assert "one of 1, 2, 4, 8, 16" in refusal(execution(llama("8b"), count=3), "InvalidSpec")


def test_a_slice_chooses_vllm_and_tells_its_size():
    def on(name):
        return execution(llama("8b"), resources={"limits": {f"nvidia.com/mig-{name}": 2}})

    assert "1 GPU of 10 GiB (by the resource nvidia.com/mig-1g.10gb)" in refusal(on("1g.10gb"))
    assert prepare.write_plan(on("3g.40gb")).engine == "vllm"


def test_a_judge_that_cannot_fit_is_refused_before_the_model_runs():
    def judged(count):
        stages = {"judge": {"resources": {"limits": {"nvidia.com/gpu": count}}, "gpuMemory": "80Gi"}}
        return execution(llama("8b"), task={"metrics": ["semantic_judge"]}, judge=llama("70b"), stages=stages)

    assert "2 GPUs of 80 GiB: set spec.stages.judge.resources" in refusal(judged(1))
    assert prepare.write_plan(judged(2)).judge_size.weight_bytes == 2 * 70_553_706_496


def test_a_local_run_asks_nvidia_smi(tmp_path, monkeypatch):
    (program := tmp_path / "nvidia-smi").write_text('#!/bin/sh\n[ "$1" = -L ] && echo GPU 0 || echo 8192\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    run = Execution(local.for_this_machine(execution(llama("8b"), memory="80Gi").run), "id")
    assert "1 GPU of 8 GiB (by nvidia-smi)" in refusal(run, scores_here=True)


def test_a_file_whose_header_cannot_be_read_is_left_to_the_engine(caplog):
    run = execution(llama("405b"))
    Path("405b/model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    assert prepare.write_plan(run).size.weight_bytes == 0
    assert "model.safetensors has no safetensors header" in caplog.text


def test_what_an_engine_may_leave_out_never_counts_toward_a_refusal():
    names = ["model.layers.1.up", "model.layers.1.up", "model.layers.2.up", "lm_head.weight", "mtp.fc"]
    tensors = [weights.Tensor(name, "BF16", [2, 2], 8) for name in [*names, "vision_tower.layers.0.up"]]
    assert [each.name for each in weights.always_loaded(tensors, {"num_hidden_layers": 2})] == names[:1]


def test_packed_weights_stay_as_they_are_stored():
    assert weights.loaded_bytes([weights.Tensor("blocks", "U8", [4, 4], 16)], 4, None) == 16


@pytest.mark.parametrize(
    ("label", "value", "gib"),
    [
        ("nvidia.com/gpu.product", "NVIDIA-H100-80GB-HBM3", 80),
        ("nvidia.com/gpu.product", "A100-SXM4-40GB-MIG-1g.5gb", 5),
        ("nvidia.com/gpu.product", "NVIDIA-L40S-SHARED", 48),
        ("nvidia.com/gpu.product", "NVIDIA-RTX-A1000", 288),
        ("nvidia.com/gpu.memory", "40960", 40),
        ("cloud.google.com/gke-accelerator", "nvidia-l4", 24),
        ("pool", "t4", 288),
    ],
)
def test_a_node_selector_tells_the_gpus_memory(label, value, gib):
    assert fit.gpu_in_manifest(Resources(), Stage(nodeSelector={label: value}), "").bytes == gib * GIB


@pytest.fixture(scope="module")
def small():
    from tokenizers import Tokenizer

    storage = Storage()
    pinned = pinning.pin(storage, Model(name=BASE_MODEL), "id", gpus=0)
    return storage, pinned, Tokenizer.from_file(hf_hub_download(BASE_MODEL, "tokenizer.json"))


def test_long_texts_are_bounded_closely_and_never_past_the_window(small):
    storage, pinned, tokenizer = small
    text = "The river rose after three days of rain. " * 400
    tokens = len(tokenizer.encode(text))

    def longest(*requests, model=pinned):
        return lengths.longest_request(storage, model, requests)

    assert tokens + 500 < longest(GenerationRequest(text, 100, thinking_tokens=400)) < 1.1 * tokens + 500
    assert longest(RollingRequest(text * 3)) == pinned.window
    assert longest(RollingRequest(text[:5000]), model=pinned.model_copy(update={"tokenizer": None})) > 5000


TEXTS = st.builds(str.__mul__, st.text(min_size=1, max_size=30), st.integers(1, 300))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=4))
def test_no_request_is_longer_than_the_bound(small, pairs):
    storage, pinned, tokenizer = small
    unbounded = pinned.model_copy(update={"window": 10**6})
    bound = lengths.longest_request(storage, unbounded, [LikelihoodRequest(*pair) for pair in pairs])
    assert bound > max(len(tokenizer.encode("".join(pair))) for pair in pairs) + 1
