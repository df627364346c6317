"""`evalrun.evaluate` on a transformers model in memory."""

import copy
import random

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import evalrun
from evalrun.engines.torch import matmul
from evalrun.engines.torch.network import Network
from evalrun.engines.vocabulary import Vocabulary
from evalrun.plan import draft
from tests.support import checkpoints, models
from tests.support.runs import run_stages_here

pytestmark = pytest.mark.model
QUESTIONS = [{"question": f"What is {n} + {n}?", "target": str(2 * n)} for n in range(3)]
TEXT = {"label": "text", "evalType": "key1_text_score", "dataset": {"rows": checkpoints.TEXTS[:3]}}
ASKED = {
    "label": "asked",
    "evalType": "key2_qa",
    "metrics": ["exact_match"],
    "dataset": {"rows": QUESTIONS},
    "generation": {"maxTokens": 4, "temperature": 1},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return models.tiny(tmp_path_factory.mktemp("tiny"), attention_dropout=0.5)


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def model(folder):
    return AutoModelForCausalLM.from_pretrained(folder).train()


def perplexity(summary):
    return summary.evaluators["text"].metrics["ppl"].value


def stock_perplexity(model, tokenizer):
    texts = [[0 if tokenizer.bos_token_id is None else tokenizer.bos_token_id] for _ in range(3)]
    texts = [
        start + tokenizer.encode(row["text"]) for start, row in zip(texts, checkpoints.TEXTS, strict=False)
    ]
    with torch.no_grad():
        twin = copy.deepcopy(model).eval()
        losses = [twin(torch.tensor([each]), labels=torch.tensor([each])).loss for each in texts]
    return float(np.exp(np.average(losses, weights=[len(each) - 1 for each in texts])))


def test_it_scores_as_its_folder_does(folder, model, monkeypatch):
    run_stages_here(monkeypatch)
    own, saved = (evalrun.evaluate(each, [TEXT, ASKED]) for each in (model, folder))

    assert perplexity(own) == pytest.approx(perplexity(saved), rel=1e-5)
    assert own.provenance.evaluators == saved.provenance.evaluators
    assert own.provenance.model.prompt_form == "chat"
    assert list(evalrun.samples(own, "asked").generated_ans) == list(
        evalrun.samples(saved, "asked").generated_ans
    )


def state_of(model, tokenizer):
    layers = [
        (each.training, sorted(vars(each)), list(each._forward_hooks), list(each._forward_pre_hooks))
        for each in model.modules()
    ]
    weights = [
        (each.data_ptr(), each._version, each.requires_grad, each.grad is None or float(each.grad.sum()))
        for each in model.parameters()
    ]
    generators = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()
    settings = torch.get_num_threads(), torch.is_grad_enabled(), torch.backends.cuda.cudnn_sdp_enabled()
    attention, truncation = model.config._attn_implementation, tokenizer.backend_tokenizer.truncation
    return layers, weights, generators, settings, attention, truncation


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_it_is_not_copied_and_is_left_as_it_was_found(model, tokenizer, monkeypatch, is_interrupted):
    monkeypatch.setattr(matmul, "fastest", lambda _, library: library)
    tokens = torch.tensor([tokenizer("One two three", truncation=True, max_length=2).input_ids])
    model.model.layers[0].eval().requires_grad_(False)
    model(tokens, labels=tokens).loss.backward()
    seen = []

    def watch(layer, inputs, output):
        seen.append((layer.training, layer.weight.data_ptr()))
        if is_interrupted and len(seen) == 3:
            raise KeyboardInterrupt

    def drawing(row, reply):
        return random.random() + np.random.rand() + float(torch.rand(1))

    hook = model.lm_head.register_forward_hook(watch)
    before = state_of(model, tokenizer)
    if is_interrupted:
        with pytest.raises(KeyboardInterrupt):
            evalrun.evaluate(model, TEXT, tokenizer)
    else:
        evalrun.evaluate(model, [TEXT, ASKED | {"metrics": [drawing]}], tokenizer)

    assert state_of(model, tokenizer) == before
    assert set(seen) == {(False, model.lm_head.weight.data_ptr())}
    hook.remove()
    model(tokens, labels=tokens).loss.backward()


def test_a_buffer_that_a_pass_replaces_is_put_back(tmp_path, tokenizer):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    model = AutoModelForCausalLM.from_pretrained(
        models.tiny(tmp_path, rope_parameters=rope, max_position_embeddings=8)
    )
    before = model.model.rotary_emb.inv_freq
    evalrun.evaluate(model, TEXT, tokenizer, model_settings={"maxModelLen": 64})
    assert model.model.rotary_emb.inv_freq is before


def test_only_the_same_weights_reuse_responses_and_nothing_is_prepared_twice(model, tokenizer, monkeypatch):
    def computed():
        summary = evalrun.evaluate(model, TEXT, tokenizer)
        assert perplexity(summary) == pytest.approx(stock_perplexity(model, tokenizer), rel=1e-4)
        return summary.requests.computed

    assert computed() == 3
    encode, encoded = Vocabulary.encode, []
    monkeypatch.setattr(
        Vocabulary, "encode", lambda own, texts: encoded.extend(t := [*texts]) or encode(own, t)
    )
    monkeypatch.setattr(draft, "draft", None)
    assert computed() == 0
    model.model.layers[1].mlp.up_proj.weight.data[17, 5] += 1
    assert computed() == 3
    model.model.norm.variance_epsilon = 0.1
    assert computed() == 3
    model.model.norm.register_forward_hook(lambda layer, inputs, output: output * 2)
    assert [computed(), computed(), encoded] == [3, 3, []]


def test_a_changed_tokenizer_counts(model, tokenizer):
    own = copy.deepcopy(tokenizer)
    evalrun.evaluate(model, ASKED, own)
    own.chat_template = "Q: {{ messages[-1].content }}"
    assert evalrun.evaluate(model, ASKED, own).provenance.evaluators["asked"].first_prompt.startswith("Q: ")


def test_an_adapter_counts_while_it_is_on(model, tokenizer):
    import peft

    plain = stock_perplexity(model, tokenizer)
    adapted = peft.get_peft_model(
        model, peft.LoraConfig(target_modules=["v_proj"], lora_alpha=64, init_lora_weights=False)
    )
    with_adapter = perplexity(evalrun.evaluate(adapted, TEXT, tokenizer))
    with adapted.disable_adapter():
        without = perplexity(evalrun.evaluate(adapted, TEXT, tokenizer))

    assert [with_adapter, without] == pytest.approx([stock_perplexity(adapted, tokenizer), plain], rel=1e-4)
    assert with_adapter != pytest.approx(without, rel=1e-3)


def test_what_cannot_be_evaluated_is_refused(model, tokenizer, monkeypatch):
    import peft

    monkeypatch.setattr(Network, "__init__", None)
    prompted = peft.get_peft_model(
        model, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    )
    unnamed = copy.deepcopy(model)
    unnamed.name_or_path = ""
    for given, options, advice in [
        (model.model, {}, "no causal language model"),
        (copy.deepcopy(model).to("meta"), {}, "does not hold all"),
        (prompted, {}, "changes the model's input"),
        (unnamed, {}, "Pass the model's tokenizer"),
        (model, {"model_settings": {"dtype": "float16"}}, "a model in memory takes"),
    ]:
        with pytest.raises(evalrun.InvalidInput, match=advice):
            evalrun.evaluate(given, TEXT, **options)
