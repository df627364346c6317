"""An engine that is given one checkpoint or adapter after another answers as transformers does for each."""

import logging
from dataclasses import replace
from itertools import pairwise

import peft
import pytest
from safetensors.torch import load_file, save_file

from evalrun import engines
from evalrun.core.errors import InvalidInput
from evalrun.core.requests import GenerationRequest, LikelihoodRequest
from evalrun.engines.torch import loading, matmul, swapping
from evalrun.stages.engine_host import SharingHost
from tests.support import models, training
from tests.support.reference import Reference

pytestmark = pytest.mark.model

# Longer than a block of vLLM's prefix cache.
PROMPT = "The river rose after three days of rain, and the baker moved his flour upstairs. " * 5
SCORED = [LikelihoodRequest(PROMPT, choice) for choice in (" He", " It", " Then he slept")]
ASKED = GenerationRequest(PROMPT, 6)


class Turns:
    def __init__(self, name):
        self.name, self.host, self.starts = name, SharingHost(), 0

    def engine(self, config):
        def start():
            self.starts += 1
            return engines.start(self.name, config)

        return self.host.engine(config, start)

    def check(self, config, reference):
        *scored, reply = models.ask_once(self.engine(config), [*SCORED, ASKED])
        found = [each.logprob for each in scored]
        assert found == pytest.approx([reference.likelihood(each) for each in SCORED], abs=1e-3)
        assert reply.text == reference.greedy(ASKED)
        return found[-1]


@pytest.fixture
def turns(engine_name):
    turns = Turns(engine_name)
    yield turns
    turns.host.close()


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """Its head is tied to its embedding, which vLLM's own reload leaves stale on a CPU."""
    return models.tiny(tmp_path_factory.mktemp("base"), "qwen2", tie_word_embeddings=True)


def differ(values):
    ordered = sorted(values)
    return all(high - low > 0.01 for low, high in pairwise(ordered))


def test_checkpoints_take_turns_and_one_that_is_cut_short_leaves_the_engine_running(turns, base, tmp_path):
    first, broken, last = (training.save_checkpoint(base, tmp_path / str(n), seed=n) for n in range(3))
    weights = broken / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1000])

    found = [turns.check(models.config(first), Reference(str(first)))]
    with pytest.raises(InvalidInput, match="Cannot load the weights"):
        turns.engine(models.config(broken))
    found += [turns.check(models.config(each), Reference(str(each))) for each in (last, base)]

    assert (turns.starts, differ(found)) == (1, True)


@pytest.mark.parametrize("family", [*swapping.FAMILIES, "gpt2"])
def test_torch_takes_the_next_checkpoint_of_each_family(family, tmp_path, monkeypatch):
    """Every other family has its layers packed, whichever product is faster here."""
    is_packed = family in (*swapping.FAMILIES[::2], "gpt2")
    monkeypatch.setattr(matmul, "fastest", lambda *_: matmul.onednn if is_packed else None)
    first = models.tiny(tmp_path / "first", family, tie_word_embeddings=family.startswith("g"))
    second, turns = training.save_checkpoint(first, tmp_path / "second", seed=1), Turns("torch")
    before = models.ask_once(turns.engine(models.config(first)), SCORED)[-1].logprob
    loads, load = [], loading.load_model
    monkeypatch.setattr(loading, "load_model", lambda *given: loads.append(given) or load(*given))

    after = turns.check(models.config(second), Reference(str(second)))

    assert (turns.starts, len(loads), differ([before, after])) == (1, family == "gpt2", True)
    turns.host.close()


def test_adapters_of_one_base_take_turns(turns, base, tmp_path):
    found = []
    for seed, modules in enumerate([("q_proj", "v_proj"), ("q_proj", "v_proj"), ("v_proj",)]):
        adapter, reference = training.save_adapter(base, tmp_path / str(seed), seed, modules), Reference(base)
        reference.model = peft.PeftModel.from_pretrained(reference.model, adapter).eval()
        found.append(turns.check(replace(models.config(base), adapter=str(adapter)), reference))

    assert (turns.starts, differ(found)) == (1, True)


def test_a_checkpoint_that_lacks_a_weight_does_not_inherit_it(base, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    turns, lacking = Turns("torch"), training.save_checkpoint(base, tmp_path / "lacking", seed=1)
    weights = load_file(lacking / "model.safetensors")
    del weights["model.layers.1.mlp.up_proj.weight"]
    save_file(weights, lacking / "model.safetensors", {"format": "pt"})
    turns.engine(models.config(base)).close()

    with pytest.raises(InvalidInput, match="the files lack 1"):
        turns.engine(models.config(lacking))

    assert "differs from the model before in its tensors" in caplog.text


def test_an_engine_that_still_holds_requests_serves_no_other_run(base):
    turns = Turns("torch")
    engine = turns.engine(models.config(base))
    engine.submit([("left over", ASKED)])
    engine.close()

    turns.check(models.config(base), Reference(base))

    assert turns.starts == 2
    turns.host.close()
