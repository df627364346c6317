"""A LoRA adapter gives what peft itself computes with it."""

from dataclasses import replace

import peft
import pytest
import torch

from evalrun import engines
from evalrun.errors import InvalidInput
from evalrun.requests import GenerationRequest, LikelihoodRequest
from tests.support import models
from tests.support.reference import Reference
from tests.support.vllm_engine import RemoteVllm

pytestmark = pytest.mark.model

SCORED = [LikelihoodRequest("The capital of France is", choice) for choice in (" Paris", " the city of Lyon")]
ASKED = GenerationRequest("The capital of France is", 6)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return models.tiny(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def adapted(base, tmp_path_factory):
    """The adapter's folder, and peft's model with it."""
    folder, reference = tmp_path_factory.mktemp("adapter"), Reference(base)
    targets = ["q_proj", "v_proj", "down_proj"]
    settings = peft.LoraConfig(r=20, lora_alpha=30, target_modules=targets, init_lora_weights=False)
    torch.manual_seed(1)
    reference.model = peft.get_peft_model(reference.model, settings).eval()
    reference.model.save_pretrained(folder)
    return str(folder), reference


@pytest.mark.parametrize(
    ("name", "dtype", "tolerance"),
    [
        ("torch", "float32", 1e-3),
        ("torch", "bfloat16", 0.3),
        pytest.param("vllm", "float32", 1e-3, marks=pytest.mark.vllm),
    ],
)
def test_an_adapter_changes_the_results_as_in_peft(base, adapted, name, dtype, tolerance):
    adapter, reference = adapted
    expected = [reference.likelihood(request) for request in SCORED]
    assert list(map(Reference(base).likelihood, SCORED)) != pytest.approx(expected, abs=2 * tolerance)
    config = replace(models.config(base, dtype=dtype), adapter=adapter)
    engine = RemoteVllm(config) if name == "vllm" else engines.start(name, config)
    *scored, reply = models.ask_once(engine, [*SCORED, ASKED])
    assert [each.logprob for each in scored] == pytest.approx(expected, abs=tolerance)
    assert dtype != "float32" or reply.text == reference.greedy(ASKED)


@pytest.mark.parametrize("other", [{"num_hidden_layers": 1}, {"num_hidden_layers": 3}, {"hidden_size": 32}])
def test_an_adapter_of_another_model_is_refused(adapted, tmp_path, other):
    config = replace(models.config(models.tiny(tmp_path, **other)), adapter=adapted[0])
    with pytest.raises(InvalidInput, match="Cannot load the adapter"):
        engines.start("torch", config)
