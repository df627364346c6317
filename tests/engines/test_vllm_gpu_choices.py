"""The real vLLM on a CPU, made to choose as it does with CUDA, and held to transformers."""

import math
from dataclasses import replace

import peft
import pytest

from evalrun.core.requests import GenerationRequest, LikelihoodRequest
from evalrun.models import pinning
from evalrun.stages.engine_host import SharingHost
from evalrun.storage import Storage
from evalrun_api.model import Model
from tests.support import models, training, vllm, vllm_gpu_choices
from tests.support.reference import Reference
from tests.support.vllm_engine import SharedVllm

pytestmark = [pytest.mark.model, pytest.mark.vllm]

# Longer than a block of vLLM's prefix cache.
PROMPT = "The river rose after three days of rain, and the baker moved his flour upstairs. " * 2
SHORT = "The river rose."
CHOICES = " He", " It", " Then he slept"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """Its head is stored, so a shared engine compares it with the embedding before vLLM starts."""
    return models.tiny(tmp_path_factory.mktemp("base"), "qwen2")


@pytest.fixture(scope="module")
def remote():
    remote = SharedVllm(vllm.ENVIRONMENT | vllm_gpu_choices.ENVIRONMENT)
    yield remote
    remote.end()


class Turns:
    def __init__(self, remote):
        self.remote, self.host, self.starts = remote, SharingHost(), 0

    def ask(self, config, requests):
        def start():
            self.starts += 1
            return self.remote.start(config)

        return models.ask_once(self.host.engine(config, start), requests)

    def check(self, config, reference, prompt):
        scored = [LikelihoodRequest(prompt, choice) for choice in CHOICES]
        asked = GenerationRequest(prompt, 3, repetition_penalty=1.5)
        *found, reply = self.ask(config, [*scored, asked])
        assert [each.logprob for each in found] == pytest.approx(
            list(map(reference.likelihood, scored)), abs=1e-3
        )
        assert [each.is_greedy for each in found] == list(map(reference.is_greedy, scored))
        assert reply.text == reference.greedy(asked)


@pytest.fixture
def turns(remote):
    turns = Turns(remote)
    yield turns
    turns.host.close()


def test_checkpoints_take_turns_in_a_spawned_core_on_the_v2_runner(turns, base, tmp_path):
    turns.remote.set_variables(VLLM_ENABLE_V1_MULTIPROCESSING="1")
    config, reference = models.config(base), Reference(base)
    turns.check(config, reference, PROMPT)
    assert turns.remote.choices() == {
        "processes": {"SpawnProcess"},
        "executor": "uni",
        "v2": True,
        "async": True,
    }

    drawn = GenerationRequest(SHORT, 2, temperature=1.0)
    one, again, other = turns.ask(config, [drawn, drawn, replace(drawn, seed=7)])
    assert one.text == again.text != other.text
    # A stop text ends a reply on our side, when vLLM has scheduled its next tokens already.
    stop = reference.greedy(GenerationRequest(SHORT, 1))
    assert turns.ask(config, [GenerationRequest(SHORT, 50, stop=(stop,))])[0].text == ""

    changed = str(training.save_checkpoint(base, tmp_path / "changed", seed=1))
    turns.check(models.config(changed), Reference(changed), PROMPT)
    assert_ties_are_greedy(turns, tmp_path)
    assert turns.starts == 1


def assert_ties_are_greedy(turns, tmp_path):
    """With a head of zeros every token ties with every other."""
    level = models.tiny(tmp_path / "level", "qwen2", edit=lambda model: model.lm_head.weight.zero_())
    found = turns.ask(models.config(level), [LikelihoodRequest(SHORT, choice) for choice in CHOICES])
    assert [each.logprob for each in found] == pytest.approx([-n * math.log(49152) for n in (1, 1, 3)])
    assert [each.is_greedy for each in found] == [True] * 3


def test_ties_are_greedy_on_the_v1_runner_too(shared_vllm, tmp_path):
    turns = Turns(shared_vllm)
    assert_ties_are_greedy(turns, tmp_path)
    turns.host.close()


def test_adapters_take_turns_on_the_v2_runner(turns, base, tmp_path):
    turns.remote.set_variables(VLLM_ENABLE_V1_MULTIPROCESSING="0")
    for seed in range(2):
        adapter, reference = training.save_adapter(base, tmp_path / str(seed), seed), Reference(base)
        reference.model = peft.PeftModel.from_pretrained(reference.model, adapter).eval()
        turns.check(replace(models.config(base), adapter=str(adapter)), reference, SHORT)
    assert (turns.starts, turns.remote.choices()["v2"]) == (1, True)


def on_a_gpu(folder, **arguments):
    """As prepare pins it."""
    model = Model.model_validate({"name": folder, "engineArgs": vllm.ENGINE_ARGS | arguments})
    return pinning.engine_config(Storage(), model, pinning.pin(Storage(), model, "", gpus=1), gpus=1)


def test_only_the_v1_runner_gets_shorter_steps_where_memory_is_short(remote, shared_vllm, base):
    remote.set_variables(VLLM_ENABLE_V1_MULTIPROCESSING="0")
    config, steps = on_a_gpu(base, gpu_memory_utilization=0.9999), []
    for host in (shared_vllm, remote):
        steps.append(host.start(config).batch_sizes()[0])
        host.close()
    assert steps == [256, 4096]


@pytest.mark.parametrize(
    ("offered", "ending"),
    [(("float16", "float32"), " in float16"), (("bfloat16", "float16", "float32"), "")],
    ids=["T4", "H100"],
)
def test_a_float32_checkpoint_runs_in_the_16_bits_that_the_gpu_has(shared_vllm, base, offered, ending):
    config, request = on_a_gpu(base), LikelihoodRequest(SHORT, CHOICES[-1])
    with shared_vllm.offering_dtypes(offered):
        engine = shared_vllm.start(config)
    assert (config.dtype, engine.dtype()) == ("bfloat16", offered[0])
    assert engine.version.partition(" ")[2].lstrip("0123456789.") == ending
    (found,) = models.ask_once(engine, [request])
    assert found.logprob == pytest.approx(Reference(base).likelihood(request), abs=0.3)
