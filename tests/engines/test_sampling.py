"""topK, minP and the penalties. test_contract.py holds all three engines to them on a real model."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import transformers

from evalrun.cache.encoding import encode, key_of
from evalrun.core.requests import GenerationRequest
from evalrun.engines.torch import sampling
from evalrun_api.model import OPTIONAL_SAMPLING
from tests.support.endpoint import ScriptedEndpoint, chat, error
from tests.support.kernels import Kernels
from tests.support.runs import served

REQUEST = GenerationRequest("Hello", 8, temperature=0.7)


def test_a_key_changes_only_where_a_setting_is_given():
    assert encode(REQUEST) == {
        "kind": "generationRequest",
        "prompt": "Hello",
        "max_tokens": 8,
        "temperature": 0.7,
    }
    keys = {key_of(REQUEST), *(key_of(replace(REQUEST, **{name: 1})) for name in OPTIONAL_SAMPLING)}
    assert len(keys) == 6


def job(request, prompt=(1,), tokens=()):
    return SimpleNamespace(request=request, prompt=list(prompt), tokens=list(tokens), stream=None)


def mixed_jobs(seed, size):
    """The same for the same seed."""
    draw = random.Random(seed)
    options = {
        "temperature": [0, 0.5, 1, 1.5],
        "top_p": [1, 0.95, 0.5, 1e-6],
        "top_k": [None, 1, 20, 9999],
        "min_p": [None, 0.05],
        "repetition_penalty": [None, 1.4],
        "presence_penalty": [None, 1.0],
        "frequency_penalty": [None, 0.5],
    }
    return [
        job(
            replace(REQUEST, sample=n, **{name: draw.choice(values) for name, values in options.items()}),
            draw.choices(range(size), k=9),
            draw.choices(range(size), k=draw.randrange(30)),
        )
        for n in range(48)
    ]


def stock_token(logits, reply):
    """By transformers' processors and OpenAI's formula, then a race on the reply's own random numbers."""
    request, context = reply.request, torch.tensor([reply.prompt + reply.tokens])
    repeated = transformers.RepetitionPenaltyLogitsProcessor(float(request.repetition_penalty or 1))
    logits = repeated(context, logits[None].clone())
    for token in set(reply.tokens):
        logits[0, token] -= reply.tokens.count(token) * (request.frequency_penalty or 0)
        logits[0, token] -= request.presence_penalty or 0
    if not request.temperature:
        return logits.argmax().item()
    for process in (
        transformers.TemperatureLogitsWarper(float(request.temperature)),
        transformers.MinPLogitsWarper(request.min_p or 0),
        transformers.TopKLogitsWarper(request.top_k or logits.shape[1]),
        transformers.TopPLogitsWarper(request.top_p),
    ):
        logits = process(context, logits)
    stream = torch.Generator().manual_seed(request.stream_seed())
    return (
        (logits.softmax(-1)[0] / torch.empty(logits.shape[1]).exponential_(generator=stream)).argmax().item()
    )


@pytest.mark.parametrize("seed", range(6))
def test_each_row_of_a_mixed_batch_draws_as_it_would_alone_with_transformers_processors(seed, monkeypatch):
    size = (50, 700)[seed % 2]
    monkeypatch.setattr(sampling, "_LOGITS_AT_ONCE", 10_000)
    logits = (0.3 + seed) * torch.randn(48, size, generator=torch.Generator().manual_seed(seed))
    expected = list(map(stock_token, logits, mixed_jobs(seed, size)))
    logits[5, 7], expected[5] = torch.nan, None
    assert sampling.choose(logits, mixed_jobs(seed, size)) == expected


def test_a_nucleus_that_ends_among_equal_tokens_takes_only_as_many_as_it_needs():
    logits = torch.tensor([0.0, 0, 0, 0, 0, -torch.inf], dtype=torch.bfloat16).expand(200, -1)
    replies = [job(replace(REQUEST, top_p=0.5, sample=n)) for n in range(200)]
    assert set(sampling.choose(logits, replies)) == {0, 1, 2}


def test_only_the_random_numbers_take_a_kernel_for_each_row_and_nothing_is_sorted():
    def kernels(copies):
        logits = torch.randn(48, 300, generator=torch.Generator().manual_seed(0)).bfloat16().repeat(copies, 1)
        with Kernels() as counted:
            sampling.choose(logits, [each for _ in range(copies) for each in mixed_jobs(0, 300)])
        return counted.names

    few, many = kernels(1), kernels(4)
    assert set(many - few) == {"exponential_"}
    assert "sort" not in many


def test_an_endpoint_gets_what_is_set_the_rest_turned_off_and_a_refusal_is_in_the_summary(bench):
    def answer(request):
        return error(400, "Unknown parameter: 'top_k'.") if "top_k" in request.body else chat("1")

    generation = {"temperature": 1, "topK": 20, "presencePenalty": 1.5}
    evaluator = bench.evaluator("key2_qa", [{"question": "One?", "target": "1"}], generation=generation)
    with ScriptedEndpoint(answer) as server:
        summary = bench.run(evaluator, model=served(server)).summary

    body = server.requests[-1].body
    expected = {"min_p": 0, "repetition_penalty": 1, "presence_penalty": 1.5, "frequency_penalty": 0}
    assert {name: body[name] for name in OPTIONAL_SAMPLING if name in body} == expected
    assert any("refused top_k" in warning for warning in summary["warnings"])
    assert summary["provenance"]["evaluators"]["task"]["generation"]["topK"] == 20
