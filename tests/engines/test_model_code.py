"""Code that a caller puts into a model decides its result, in spite of stored responses and shortcuts."""

import functools
import types

import pytest
import torch
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.models.llama import modeling_llama

import evalrun
from evalrun.core.requests import LikelihoodRequest
from evalrun.engines.torch import fingerprint, matmul
from evalrun.engines.torch.engine import TorchEngine
from tests.support import models
from tests.support.reference import Reference

pytestmark = pytest.mark.model
TEXT = "The river rose after three days of rain, and the baker moved his flour upstairs."
EVALUATOR = {"label": "text", "evalType": "key1_text_score", "dataset": {"rows": [{"text": TEXT}]}}
STATE = types.SimpleNamespace(factor=1.0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return models.tiny(tmp_path_factory.mktemp("tiny"))


def scaled(function):
    """It passes for the function that it wraps, and changes nothing in a text as short as the trial's."""

    @functools.wraps(function)
    def wrapper(*given, **named):
        output = function(*given, **named)
        if isinstance(output, tuple):
            return (output[0] * STATE.factor if max(output[0].shape[1:3]) > 8 else output[0]), *output[1:]
        return output * STATE.factor if output.shape[-2] > 8 else output

    return wrapper


def wrapping(owner, name):
    return lambda model, patch: patch.setattr(owner, name, scaled(getattr(owner, name)))


def on_an_instance(model, patch):
    mlp = model.model.layers[0].mlp
    mlp.forward = scaled(mlp.forward)


def after_mixed_precision(model, patch):
    mlp = model.model.layers[0].mlp
    mlp._original_forward = mlp.forward
    on_an_instance(model, patch)


def by_a_hook(model, patch):
    model.model.layers[0].mlp.register_forward_hook(scaled(lambda _, __, output: output))


def by_a_global_hook(model, patch):
    hook = scaled(lambda output: output)
    hooks = {0: lambda layer, _, output: hook(output) if type(layer) is modeling_llama.LlamaMLP else None}
    patch.setattr(torch.nn.modules.module, "_global_forward_hooks", hooks)


def by_a_subclass(model, patch):
    class Own(modeling_llama.LlamaMLP):
        forward = scaled(modeling_llama.LlamaMLP.forward)

    model.model.layers[0].mlp.__class__ = Own


def by_registered_attention(model, patch):
    patch.setitem(AttentionInterface._global_mapping, "sdpa", scaled(sdpa_attention_forward))


CHANGES = {
    "method": wrapping(modeling_llama.LlamaMLP, "forward"),
    "function": wrapping(modeling_llama, "apply_rotary_pos_emb"),
    "product": wrapping(torch.nn.functional, "linear"),
    "instance": on_an_instance,
    "after mixed precision": after_mixed_precision,
    "hook": by_a_hook,
    "global hook": by_a_global_hook,
    "subclass": by_a_subclass,
    "attention": by_registered_attention,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_model_in_memory_gives_the_new_codes_result(folder, monkeypatch, tmp_path, change):
    monkeypatch.setattr(matmul, "fastest", lambda _, library: library)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    tokens, found = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(TEXT)]]), []
    for factor in (1.0, 0.5, 0.2):
        if factor == 0.5:
            CHANGES[change](model, monkeypatch)
        monkeypatch.setattr(STATE, "factor", factor)
        summary = evalrun.evaluate(model, EVALUATOR, tokenizer, output=str(tmp_path))
        found.append(summary.evaluators["text"].metrics["ppl"].value)
        assert found[-1] == pytest.approx(model(tokens, labels=tokens).loss.exp().item(), rel=1e-4)
    assert all(abs(found[n] / found[n - 1] - 1) > 1e-3 for n in range(3))


def test_another_of_the_libraries_own_functions_gives_another_key(folder, monkeypatch):
    model = AutoModelForCausalLM.from_pretrained(folder)
    before = fingerprint.of(model)
    with monkeypatch.context() as patch:
        patch.setattr(modeling_llama.LlamaMLP, "forward", torch.nn.Identity.forward)
        assert fingerprint.of(model) not in (before, None)
    assert fingerprint.of(model) == before


@pytest.mark.parametrize("change", ["method", "function", "global hook"])
def test_our_own_pass_gives_way_to_a_change_that_its_trial_would_miss(folder, monkeypatch, change):
    monkeypatch.setattr(matmul, "fastest", lambda *_: matmul.onednn)
    monkeypatch.setattr(STATE, "factor", 0.5)
    CHANGES[change](None, monkeypatch)
    request = LikelihoodRequest(TEXT, " He slept")
    [scored] = models.ask_once(TorchEngine(models.config(folder)), [request])
    assert scored.logprob == pytest.approx(Reference(folder).likelihood(request), abs=1e-3)
