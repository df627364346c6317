"""What prepare settles for a family before any weights load: its form, limits, precision and keys."""

import json
from pathlib import Path

import pytest
from transformers import AutoConfig

from evalrun import engines
from evalrun.cache import encoding
from evalrun.launch import manifest
from evalrun.models import configs, pinning
from evalrun.plan.draft import draft
from evalrun.plan.execution import Execution
from evalrun.storage import Storage
from evalrun.tasks.prompts import thinking
from evalrun.tasks.prompts.conversation import turn
from evalrun_api.evaluator import Evaluator
from evalrun_api.model import Model
from tests.support import families
from tests.support.families import QUESTION

pytestmark = pytest.mark.model

ROWS = [{"question": QUESTION, "target": "64", "answer": "#### 64"}]


def planned(bench, evaluator, folder, **model):
    run = manifest.load(bench.manifest(evaluator, model={"name": str(folder), **model}))
    return list(draft(Execution(run, "test"), bench.folder).requests.values())


def pinned(folder, gpus=0, **fields):
    return pinning.pin(Storage(), Model.model_validate({"name": str(folder), **fields}), "id", gpus=gpus)


def only_config(folder, **config):
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": 4096} | config))
    (folder / "model.safetensors").write_text("1")
    return folder


def test_a_base_model_with_a_template_is_asked_in_plain_text_until_its_form_is_chosen(bench, family):
    task, name = bench.evaluator("key2_qa", ROWS), family("qwen2.5-base")
    default = bench.validate(task, model={"name": name})
    assert ("plain text" in default.out, "Set chatTemplate: true" in default.err) == (True, True)
    [request] = planned(bench, task, name)
    assert (request.prompt, request.stop[0]) == (f"Question: {QUESTION}\nAnswer:", "\nQuestion:")
    assert pinned(name).in_chat_form().template == pinned(name, chatTemplate=True).template is not None
    (tuned := bench.folder / "Qwen2.5-7B-SFT").symlink_to(name)
    assert pinned(tuned).prompt_form == "chat"
    plain = bench.validate(task, model={"name": name, "chatTemplate": False})
    assert ("plain text" in plain.out, "base model" in plain.err) == (True, False)
    assert "base model" not in bench.validate(task, model={"name": name, "chatTemplate": True}).err


@pytest.mark.parametrize(
    "template", [None, "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}"]
)
def test_a_system_text_that_the_template_refuses_or_drops_opens_the_user_turn(bench, family, template):
    model = {"name": family("gemma2")}
    if template:
        (bench.folder / "own.jinja").write_text(template)
        model["chatTemplateUri"] = "own.jinja"
    task = bench.evaluator("key2_qa", ROWS, prompt={"system": "Be brief.", "template": "{{ question }}"})
    outcome = bench.validate(task, model=model)
    assert f"Be brief.\n\n{QUESTION}" in outcome.out
    assert "takes no system turn" in outcome.err


@pytest.mark.parametrize("model_type", configs.DEFAULT_WINDOWS)
def test_a_window_that_a_nested_config_leaves_out_is_transformers_default(model_type):
    settings = configs.text_settings({"model_type": "outer", "text_config": {"model_type": model_type}})
    expected = AutoConfig.for_model(model_type).max_position_embeddings
    assert configs.window(Model.model_validate({"name": "m"}), settings) == expected


@pytest.mark.parametrize(
    ("config", "fields", "dtype"),
    [
        ({"quantization_config": {"quant_method": "mxfp4"}}, {}, "bfloat16"),
        ({"quantization_config": {"quant_method": "awq"}, "torch_dtype": "float16"}, {}, "float16"),
        ({"dtype": "float32"}, {"engine": "vllm", "quantization": "fp8"}, "bfloat16"),
        ({}, {}, "float32"),
    ],
)
def test_a_quantised_model_never_gets_float32(tmp_path, config, fields, dtype):
    assert pinned(only_config(tmp_path, **config), gpus=0, **fields).dtype == dtype


@pytest.mark.parametrize(
    ("name", "generation", "model", "limits"),
    [
        ("qwen3", {}, {}, (256, 32768)),
        ("gpt-oss", {}, {}, (256, 32768)),
        ("magistral", {}, {}, (256, 32768)),
        ("qwen3", {"thinkingTokens": 900}, {}, (256, 900)),
        ("qwen3", {"thinkingTokens": 0}, {}, (256, 0)),
        ("qwen3", {"maxTokens": 3000}, {}, (3000, 0)),
        ("qwen3", {}, {"chatTemplateArgs": {"enable_thinking": False}}, (256, 0)),
        ("qwen3", {}, {"chatTemplate": False}, (256, 0)),
        ("llama3", {}, {}, (256, 0)),
    ],
)
def test_a_catalog_limit_leaves_a_thinking_model_room_to_think(
    bench, family, name, generation, model, limits
):
    uri = bench.rows(ROWS)
    task = {"benchmark": "gsm8k", "dataset": {"uri": uri}, "prompt": {"fewShot": {"uri": uri, "count": 1}}}
    (request,) = planned(bench, task | {"generation": generation}, family(name), **model)
    assert (request.max_tokens, request.thinking_tokens) == limits


@pytest.mark.parametrize(
    ("name", "generation", "limits"),
    [("qwen3", {}, (512, 32768)), ("qwen3", {"maxTokens": 3000}, (3000, 0)), ("llama3", {}, (512, 0))],
)
def test_so_does_the_default_limit(bench, family, name, generation, limits):
    (request,) = planned(bench, bench.evaluator("key2_qa", ROWS, generation=generation), family(name))
    assert (request.max_tokens, request.thinking_tokens) == limits


@pytest.mark.parametrize(
    ("template", "added", "notes", "thinking_tokens"),
    [
        ("qwen3", "<think>\n\n</think>\n\n", ["empty_thought_added"], 32768),
        ("qwen3_instruct_2507", "", [], 0),
        ("qwen3_coder", "", [], 0),
        ("qwen3_instruct_2507_v2", "", ["scored_before_thinking"], 32768),
        ("deepseek_r1_distill_v2", "", ["scored_before_thinking"], 32768),
    ],
)
def test_an_empty_thought_is_added_only_where_the_template_vouches_for_it(
    bench, family, template, added, notes, thinking_tokens
):
    (bench.folder / "own.jinja").write_text(families.template_text(template))
    model = {"name": family("qwen3"), "chatTemplateUri": str(bench.folder / "own.jinja")}
    rows = [{"question": QUESTION, "choices": ["63", "64"], "label": 1}]
    task = bench.evaluator("key3_q_choices_a", rows, prompt={"template": "{{ question }}"})
    plan = draft(Execution(manifest.load(bench.manifest(task, model=model)), "test"), bench.folder).plan
    assert (
        plan.evaluators["task"].first_prompt == plan.model.template.render([turn("user", QUESTION)]) + added
    )
    assert list(plan.evaluators["task"].notes) == notes
    budget = thinking.budgeted(Evaluator.model_validate({"benchmark": "gsm8k"}), plan.model).thinking_tokens
    assert (budget or 0) == thinking_tokens


@pytest.mark.parametrize(
    ("layer", "config", "why"),
    [
        ("model.layers.0.mlp.experts.3.up_proj", {}, "single experts"),
        ("model.layers.0.self_attn.q_proj", {"vision_config": {}}, "text model alone"),
        ("model.language_model.layers.0.self_attn.q_proj", {"vision_config": {}}, None),
    ],
)
def test_an_adapter_that_vllm_would_skip_is_refused(layer, config, why):
    obstacle = engines.describe("vllm").adapter_obstacle(
        {f"base_model.model.{layer}.lora_A.weight": [4, 8]}, config
    )
    assert why in obstacle if why else obstacle is None


RELEASED_FIELDS = {"kind", "prompt", "max_tokens", "stop", "templated", "context", "continuation"}


@pytest.mark.parametrize(
    ("name", "stop", "is_reused"),
    [
        *[(name, ["Q:"], True) for name in ("llama3", "qwen3", "r1-distill-qwen", "glm4.5", "phi4-mini")],
        *[(name, [], False) for name in ("gpt-oss", "magistral", "gemma4")],
        ("glm4.5", ["\n"], False),
        ("r1-distill-qwen", ["\n"], True),
    ],
)
def test_only_replies_that_the_first_release_misread_get_a_new_key(bench, family, name, stop, is_reused):
    task = bench.evaluator("key2_qa", ROWS, generation={"stop": stop, "maxTokens": 9})
    (request,) = planned(bench, task, family(name), engine="vllm")
    assert (encoding.encode(request).keys() <= RELEASED_FIELDS) == is_reused


def test_an_end_of_turn_that_no_config_names_gives_replies_a_new_key(bench, tmp_path):
    folder = Path(families.build("phi4-mini", tmp_path / "model", [QUESTION]))
    for name in ("config.json", "generation_config.json"):
        settings = json.loads((folder / name).read_text())
        (folder / name).write_text(json.dumps(settings | {"eos_token_id": settings["eos_token_id"][0]}))
    (request,) = planned(bench, bench.evaluator("key2_qa", ROWS), folder, engine="vllm")
    assert request.decoding == 2


def test_long_rope_changes_the_key_only_where_vllm_was_given_a_long_window(tmp_path, monkeypatch):
    rope = {"rope_scaling": {"type": "longrope"}, "original_max_position_embeddings": 1024}
    folder = only_config(tmp_path, **rope)
    cases = [{"engine": "vllm"}, {"engine": "vllm", "maxModelLen": 1024}, {"engine": "torch"}]
    now = [pinned(folder, **fields).key for fields in cases]
    monkeypatch.setattr(configs, "rope_follows_length", lambda *_: False)
    assert [key == pinned(folder, **fields).key for key, fields in zip(now, cases, strict=True)] == [0, 1, 1]


def test_the_template_of_mistrals_format_gives_the_tokens_of_mistrals_own_library(family):
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    from evalrun.engines import checkpoint
    from tests.support import models

    folder = family("magistral")
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": QUESTION}]
    own = MistralTokenizer.from_file(f"{folder}/tekken.json")
    expected = own.encode_chat_completion(ChatCompletionRequest(messages=turns)).tokens
    tokenizer = checkpoint.read_tokenizer(models.config(folder))
    assert tokenizer.encode(pinned(folder).template.render(turns), add_special_tokens=False) == expected
