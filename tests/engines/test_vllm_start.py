"""How vLLM is started, and what a user learns when it cannot be."""

import os
from dataclasses import replace

import pytest

from evalrun.core.errors import RunFailed
from evalrun.core.requests import GenerationRequest
from evalrun.engines.vllm import arguments, crashes, environment
from tests.support import models, vllm
from tests.support.vllm_engine import RemoteVllm

GIB = 2**30


@pytest.fixture(scope="module")
def long_model(tmp_path_factory):
    """Its whole window takes 2 GiB of keys and values, and the tests give vLLM 1."""
    return models.tiny(
        tmp_path_factory.mktemp("model"),
        max_position_embeddings=2**19,
        num_hidden_layers=8,
        num_key_value_heads=2,
    )


@pytest.mark.vllm
def test_a_window_that_the_cache_cannot_hold_is_reported_in_vllms_words(long_model):
    # As in production, the cause is then raised in another process.
    with pytest.raises(RunFailed, match=r"vLLM did not start: ValueError: To serve at least one") as raised:
        RemoteVllm(replace(models.config(long_model, 2**19), longest=2**19), vllm.ENVIRONMENT)
    assert raised.value.reason == "OutOfMemory"


@pytest.mark.vllm
def test_the_same_model_starts_with_the_window_that_its_requests_need(long_model, shared_vllm):
    engine = shared_vllm.start(replace(models.config(long_model, 2**19), longest=64, longest_scored=0))
    sizes = engine.batch_sizes()
    (reply,) = models.ask_once(engine, [GenerationRequest("Rain", 60)])
    assert reply.output_tokens == 60
    assert sizes == (4096, 256), "those of vLLM's LLM class on a CPU"


@pytest.mark.vllm
def test_with_no_plan_to_go_by_it_takes_the_window_that_fits(long_model, shared_vllm):
    engine = shared_vllm.start(models.config(long_model, 2**19))
    fits, over = models.ask_once(engine, [GenerationRequest("Rain", 3), GenerationRequest("Rain", 500_000)])
    assert (fits.output_tokens, over.code) == (3, "kv_cache_too_small")


@pytest.mark.parametrize(
    ("fields", "spare", "on_v1", "on_v2"),
    [
        ({"longest_scored": 0}, 6 * GIB, None, None),
        ({"longest_scored": 1000}, 6 * GIB, None, None),
        ({"longest_scored": 32768}, 6 * GIB, 2231, None),
        ({"longest_scored": None}, 6 * GIB, 2231, None),
        ({"longest_scored": 32768}, 60 * GIB, None, None),
        ({"longest_scored": 999}, 0, 256, None),
        ({"adapter": "/lora"}, 60 * GIB, None, None),
        ({"adapter": "/lora", "gpus": 0}, 6 * GIB, 512, 512),
        ({"adapter": "/lora", "gpus": 0}, 0, 256, 512),
    ],
)
def test_a_step_is_bounded_only_where_it_must_be(fields, spare, on_v1, on_v2):
    config = replace(models.config("/weights", gpus=1), **fields)
    assert arguments.step_tokens(config, 16384, 151936, spare, lambda: False) == on_v1
    assert arguments.step_tokens(config, 16384, 151936, spare, lambda: True) == on_v2


@pytest.mark.parametrize("given", [{}, {"VLLM_WORKER_MULTIPROC_METHOD": "fork"}])
def test_vllm_never_forks(monkeypatch, given):
    monkeypatch.setattr(os, "environ", given)
    environment.apply(None)
    assert os.environ["VLLM_WORKER_MULTIPROC_METHOD"] == "spawn"


def test_speculative_decoding_is_refused_in_prepare_for_likelihoods_alone(bench, long_model):
    speculative = {"speculative_config": {"method": "ngram", "num_speculative_tokens": 3}}
    model = {"name": long_model, "engine": "vllm", "engineArgs": speculative}
    choices = bench.evaluator("key3_q_choices_a", [{"question": "Sky?", "choices": ["a", "b"], "label": 0}])
    assert "Remove model.engineArgs.speculative_config" in bench.validate(choices, model=model).refusal()
    assert bench.validate(choices | {"metrics": ["letter_acc"]}, model=model).code == 0
    assert (
        "Use model.maxModelLen"
        in bench.validate(choices, model=model | {"engineArgs": {"max-model-len": 9}}).err
    )


SECOND_HAND = RuntimeError("Engine core initialization failed. See root cause above. Failed core proc(s): {}")
LOGGED = "(EngineCore pid=71) ERROR 12-29 04:10:01 [core.py:1510] "
DRIVER = "RuntimeError: The NVIDIA driver on your system is too old (found version 12040)."


@pytest.mark.parametrize(
    ("log", "words", "reason"),
    [
        (
            ["WARNING 12-29 04:10:00 [a.py:1] ImportError: no flashinfer", LOGGED + DRIVER],
            DRIVER,
            "GpuDriverTooOld",
        ),
        (
            [
                LOGGED + line
                for line in ("KeyError: 'a'", "", "During handling of the above", "OSError: no shm")
            ],
            "OSError: no shm",
            "EngineFailed",
        ),
        (["Fatal Python error: Illegal instruction"], "Illegal instruction", "EngineFailed"),
    ],
)
def test_crashes_that_a_cpu_cannot_show(log, words, reason):
    failure = crashes.failure("did not start", crashes.cause(SECOND_HAND, log), False)
    assert (words in failure.message, failure.reason) == (True, reason)


def test_the_number_of_sequences_that_a_hybrid_model_can_hold_is_read_from_vllms_refusal():
    words = "ValueError: max_num_seqs (1024) exceeds available Mamba cache blocks (346). Each decode sequence"
    assert (crashes.most_sequences(words), crashes.most_sequences(DRIVER)) == (346, None)


@pytest.mark.parametrize(("cores", "given", "reserved"), [(2, None, "0"), (2, "1", "1"), (32, None, None)])
def test_the_cpu_build_computes_on_all_of_a_few_cores(monkeypatch, cores, given, reserved):
    name = "VLLM_CPU_NUM_OF_RESERVED_CPU"
    monkeypatch.setattr(os, "environ", {name: given} if given else {})
    monkeypatch.setattr(environment.cpus, "available", lambda: cores)
    environment.apply(None)
    assert os.environ.get(name) == reserved
