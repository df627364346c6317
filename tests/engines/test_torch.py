"""The torch engine gives the stock model's results whatever its batch, and whatever the architecture."""

import math
import random
import sys
from contextlib import closing

import pytest
import torch

from evalrun.core.errors import RunFailed
from evalrun.core.requests import GenerationRequest, LikelihoodRequest, RollingRequest
from evalrun.engines.jobs import GenerationJob
from evalrun.engines.torch import decode_batch, matmul, packed
from evalrun.engines.torch import llama as own_pass
from evalrun.engines.torch.engine import TorchEngine
from evalrun.engines.torch.limits import BatchLimits, fitting, free_host_memory
from tests.support import models
from tests.support.kernels import Kernels
from tests.support.models import ask, ask_once
from tests.support.reference import Reference

pytestmark = pytest.mark.model

PREFIX = "Answer each question in a few words, and do not guess."
QUESTIONS = ["Why?", f"{PREFIX} Why?", f"{PREFIX} Why? Why not?", f"{PREFIX} Who put the cat out last night?"]
SCORED = [
    LikelihoodRequest(q, a) for q in QUESTIONS for a in (" No", " Yes", " Why not", " Why not ask her?")
]
ASKED = [GenerationRequest(question, length) for question in QUESTIONS for length in (1, 3, 7)]
ANY = sys.maxsize
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0] * 16,
    "long_factor": [4.0] * 16,
    "original_max_position_embeddings": 18,
}
YARN = {"rope_type": "yarn", "factor": 2.0, "rope_theta": 500.0, "original_max_position_embeddings": 32}
# For each family: its settings, and the longest sequence that the fast path may take.
FAMILIES = {
    "gpt2": ({"head_dim": ..., "num_key_value_heads": ...}, ANY),
    "qwen3": ({}, ANY),
    "mixtral": ({"num_local_experts": 3}, ANY),
    "granite": ({"logits_scaling": 3.0, "attention_multiplier": 0.3}, ANY),
    "mistral": ({"sliding_window": 18}, 18),
    "gemma3_text": ({"sliding_window": 18}, 18),
    "phi3": ({"rope_parameters": LONGROPE, "original_max_position_embeddings": 18}, 18),
    "gemma2": ({"attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0}, 0),
    "bloom": ({}, 0),
    "mamba": ({"state_size": 4}, 0),
    "lfm2": ({"layer_types": ["conv", "full_attention"]}, 0),
}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return models.tiny(tmp_path_factory.mktemp("llama"), num_attention_heads=4, num_key_value_heads=2)


@pytest.fixture(scope="module")
def expected(llama):
    return answers(Reference(llama), SCORED, ASKED)


def answers(reference, scored, asked):
    likelihoods = {request: pytest.approx(reference.likelihood(request), abs=1e-3) for request in scored}
    return likelihoods | {request: reference.greedy(request) for request in asked}


def results(engine, requests):
    pairs = zip(requests, ask_once(engine, requests), strict=True)
    return {request: getattr(outcome, "logprob", None) or outcome.text for request, outcome in pairs}


@pytest.mark.parametrize(
    "limits",
    [
        None,
        BatchLimits(1, 1, 1),
        BatchLimits(5, 4, 1000),
        BatchLimits(16, 8, 60),
        BatchLimits(7, 5, 1000),
    ],
    ids=str,
)
def test_results_depend_on_neither_batch_size_nor_order(llama, expected, limits):
    requests = SCORED + ASKED
    shuffled = random.Random(str(limits)).sample(requests, len(requests))
    for order in (requests, shuffled):
        assert results(TorchEngine(models.config(llama), limits), order) == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_each_architecture_takes_a_path_that_is_exact_for_it(tmp_path, family):
    settings, exact_length = FAMILIES[family]
    folder = models.tiny(tmp_path, family, **settings)
    # With longrope, a cache filled below the switch differs from a fresh pass above it.
    asked = ASKED[:3] if family == "phi3" else ASKED[1::3]
    engine = TorchEngine(models.config(folder), BatchLimits(3, 4, 1000))
    assert engine.exact_length == exact_length
    assert results(engine, SCORED + asked) == answers(Reference(folder), SCORED, asked)


@pytest.mark.parametrize("exact_length", [0, ANY], ids=["plain", "packed"])
def test_both_paths_tell_greedy_continuations_across_chunks(llama, exact_length):
    reference, engine = Reference(llama), TorchEngine(models.config(llama), BatchLimits(2, 4, 1000))
    engine.exact_length = exact_length
    requests = [request for question in QUESTIONS for request in reference.around_greedy(question)]
    outcomes = ask_once(engine, requests)
    assert [each.is_greedy for each in outcomes] == [reference.is_greedy(request) for request in requests]
    assert {(1, True), (1, False), (3, True), (3, False)} <= {(o.tokens, o.is_greedy) for o in outcomes}


def use(monkeypatch, name):
    """Whichever library is the fastest here."""
    built = {"mkl": torch.backends.mkl, "onednn": torch.backends.mkldnn}.get(name)
    if built and not built.is_available():
        pytest.skip(f"this build of torch has no {name}")
    monkeypatch.setattr(matmul, "fastest", lambda *_: name and getattr(matmul, name))


@pytest.mark.parametrize("library", [None, "mkl", "onednn"])
def test_all_matrix_products_agree(llama, expected, monkeypatch, library):
    use(monkeypatch, library)
    engine = TorchEngine(models.config(llama), BatchLimits(4, 4, 1000))
    assert isinstance(engine.network.model.lm_head, matmul.PackedLinear) == bool(library)
    assert results(engine, SCORED + ASKED) == expected


@pytest.mark.parametrize("library", ["mkl", "onednn"])
def test_packed_weights_serve_any_number_of_rows_and_threads(monkeypatch, library):
    use(monkeypatch, library)
    draw, before = random.Random(0), torch.get_num_threads()
    try:
        for _ in range(40):
            outputs, inputs, rows = (
                draw.choice([1, draw.randint(2, 40), draw.randint(200, 900)]) for _ in "oir"
            )
            weight, given = torch.randn(outputs, inputs), torch.randn(inputs, rows).T[None]
            bias = draw.choice([None, torch.randn(outputs)])
            torch.set_num_threads(draw.randint(1, 5))
            layer = matmul.PackedLinear(getattr(matmul, library), weight, bias)
            torch.set_num_threads(draw.randint(1, 5))
            exact = given.double() @ weight.double().T + (0 if bias is None else bias)
            torch.testing.assert_close(layer(given).double(), exact, atol=1e-3, rtol=0)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("width", "seconds", "chosen"),
    [
        (512, (1.1, 1, 1.2), "mkl"),
        (512, (2, 1, 2), "onednn"),
        (512, (2, 2, 1), None),
        (64, (2, 1, 1), "mkl"),
        (64, (math.inf, 2, 1), "onednn"),
    ],
)
def test_only_a_clear_gain_changes_the_product(monkeypatch, width, seconds, chosen):
    timed = dict(zip((matmul.mkl, matmul.onednn, matmul.default), seconds, strict=True))
    monkeypatch.setattr(matmul, "_seconds", lambda library, _: timed[library])
    model = torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.Linear(width, width))
    model.dtype, model.device = torch.float32, torch.device("cpu")
    assert matmul.fastest(model, matmul.mkl, matmul.onednn) is (chosen and getattr(matmul, chosen))


def test_a_library_that_the_build_lacks_is_not_chosen(llama):
    def absent(weight, bias):
        return torch.ops.no_such_library.pack(weight)

    model = Reference(llama).model
    assert matmul.fastest(model, absent) is None
    del model.model.layers  # no shape is left that occurs twice
    assert matmul.fastest(model, absent) is None


def vary_norms_and_biases(model):
    """At first they are all 1 or 0, which would hide one that is left out."""
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter += 0.3 * torch.randn_like(parameter)


@pytest.mark.parametrize(
    ("family", "settings", "has_own_pass"),
    [
        *((family, {}, True) for family in own_pass.FAMILIES),
        ("llama", {"attention_bias": True, "mlp_bias": True, "rope_parameters": YARN}, True),
        ("llama", {"hidden_act": "gelu"}, False),
        ("gpt2", FAMILIES["gpt2"][0], False),
    ],
)
def test_llamas_relatives_take_our_own_pass(tmp_path, monkeypatch, family, settings, has_own_pass):
    use(monkeypatch, "onednn")
    folder = models.tiny(tmp_path, family, vary_norms_and_biases, **settings)
    engine = TorchEngine(models.config(folder))
    assert engine.network.has_own_pass == has_own_pass
    assert results(engine, SCORED + ASKED) == answers(Reference(folder), SCORED, ASKED)


@pytest.mark.parametrize("normed", [lambda states, norm: states, lambda states, norm: norm.renamed])
def test_an_own_pass_that_differs_from_the_model_gives_way_to_it(llama, expected, monkeypatch, normed):
    use(monkeypatch, "onednn")
    monkeypatch.setattr(own_pass, "_normed", normed)
    engine = TorchEngine(models.config(llama))
    assert (engine.network.has_own_pass, engine.exact_length) == (False, ANY)
    assert results(engine, SCORED + ASKED) == expected


def test_the_attention_of_a_gpu_agrees(llama, expected, monkeypatch):
    models.as_on_a_gpu(monkeypatch)
    asked = SCORED + ASKED[3:]
    assert results(TorchEngine(models.config(llama)), asked) == {each: expected[each] for each in asked}


@pytest.mark.parametrize("gpus", [0, 1])
def test_bfloat16_takes_the_fast_path_and_stays_close(llama, expected, monkeypatch, gpus):
    if gpus and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    engine = TorchEngine(models.config(llama, dtype="bfloat16", gpus=gpus))
    chosen, add = {}, GenerationJob.add

    def record(reply, token):
        chosen[reply.request] = reply.tokens
        return add(reply, token)

    monkeypatch.setattr(GenerationJob, "add", record)
    got = results(engine, SCORED + ASKED[3:])
    assert engine.exact_length == ANY
    assert [got[each] for each in SCORED] == pytest.approx(
        [expected[each].expected for each in SCORED], abs=0.4
    )
    # Rounding may break a near tie, so each token need only be nearly the best.
    reference = Reference(llama)
    for request in ASKED[3:]:
        prompt, reply = reference.encode(request.prompt), chosen[request]
        logits = reference.logits(prompt + reply[:-1])[len(prompt) - 1 :]
        assert (logits.amax(-1) - logits[range(request.max_tokens), reply]).max() < 0.4


def test_each_distinct_prefix_is_computed_exactly_once(llama):
    encode = Reference(llama).encode
    requests = sorted(SCORED, key=lambda request: request.context + request.continuation)
    inputs = [encode(request.context + request.continuation)[:-1] for request in requests]
    with closing(TorchEngine(models.config(llama), BatchLimits(6, 4, 1000))) as engine:
        ask(engine, requests)
        assert engine.computed_tokens == len({tuple(x[: end + 1]) for x in inputs for end in range(len(x))})


def test_samples_of_one_prompt_share_its_computation(llama):
    engine = TorchEngine(models.config(llama))
    replies = ask_once(engine, [GenerationRequest(PREFIX, 4, temperature=1.0, sample=n) for n in range(10)])
    assert engine.computed_tokens == replies[0].prompt_tokens + 10 * 3


def test_short_replies_pass_a_long_one_that_started_before_them(llama):
    requests = [("long", GenerationRequest("Why?", 60))]
    requests += [(f"short {n}", GenerationRequest(f"Why {n}?", 3)) for n in range(12)]
    with closing(TorchEngine(models.config(llama), BatchLimits(64, 4, 1000))) as engine:
        engine.submit(requests)
        order = [key for _ in range(200) for key, _ in engine.step()]
    assert (len(order), order[-1]) == (13, "long")


def test_samples_follow_the_tempered_nucleus(llama):
    reference = Reference(llama)
    shares, tokens = (reference.logits(reference.encode("Why?"))[-1] / 0.2).softmax(-1).topk(3)
    top_p = float(shares[:2].sum() + shares[2] / 2)
    requests = [GenerationRequest("Why?", 1, 0.2, top_p, sample=n) for n in range(400)]
    drawn = [reply.text for reply in ask_once(TorchEngine(models.config(llama)), requests)]
    texts = [reference.tokenizer.decode([token]) for token in tokens]
    assert set(drawn) == set(texts)
    assert [drawn.count(text) / 400 for text in texts] == pytest.approx(shares / shares.sum(), abs=0.08)


def starve(engine, most_tokens):
    """Make the second layer ask the real allocator for too much whenever a pass is larger than that."""

    def allocate(_, inputs):
        if inputs[0].shape[-2] > most_tokens:
            torch.empty(2**60, dtype=torch.uint8)

    engine.network.model.model.layers[1].self_attn.q_proj.register_forward_pre_hook(allocate)
    return engine


@pytest.mark.parametrize("requests", [SCORED + ASKED, ASKED])
def test_running_out_of_memory_halves_the_batch_and_loses_nothing(llama, expected, requests):
    engine = starve(TorchEngine(models.config(llama), BatchLimits(16, 64, 8000)), 4)
    assert results(engine, requests) == {request: expected[request] for request in requests}
    assert engine.limits.chunk <= 4


def test_too_little_memory_for_one_token_fails_the_run_with_advice(llama):
    with pytest.raises(RunFailed, match="maxModelLen") as raised:
        ask_once(starve(TorchEngine(models.config(llama)), 0), SCORED)
    assert raised.value.reason == "OutOfMemory"


@pytest.mark.parametrize("settings", [{}, {"sliding_window": 8}])
def test_logits_of_long_texts_are_made_a_slice_at_a_time(tmp_path, settings):
    folder = models.tiny(tmp_path, "mistral", **settings)
    engine, reference, sizes = (
        TorchEngine(models.config(folder), BatchLimits(16, 4, 99)),
        Reference(folder),
        [],
    )
    engine.network.model.lm_head.register_forward_hook(lambda _, __, logits: sizes.append(logits.shape[-2]))
    texts = [f"{n} {PREFIX * 8}" for n in range(3)]
    for text, scored in zip(texts, ask_once(engine, list(map(RollingRequest, texts))), strict=True):
        tokens = [reference.tokenizer.bos_token_id, *reference.encode(text)]
        assert scored.logprob == pytest.approx(reference.score(tokens, len(tokens) - 1), abs=1e-3)
    assert max(sizes) <= 16


def test_a_large_vocabulary_in_little_memory_gets_a_small_batch():
    limits = fitting("cuda", 2**30, slot_bytes=2**17, vocabulary_size=150_000)
    assert limits.slots * 2**17 + max(limits.chunk, limits.rows) * 150_000 * 8 < 2**30


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "5000\n", "memory.stat": "file 900\nanon 2000\nanon_thp 7\n"},
        {"memory/memory.limit_in_bytes": "5000\n", "memory/memory.stat": "rss 1\ntotal_rss 2000\n"},
    ],
)
def test_free_memory_is_that_of_the_pod(tmp_path, files):
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert free_host_memory(tmp_path) == 3000


def test_replies_that_outgrow_their_room_go_on_unchanged(llama, monkeypatch):
    monkeypatch.setattr(decode_batch, "_FIRST_PORTION", 2)
    asked = [GenerationRequest(question, length) for question in QUESTIONS for length in (5, 19)]
    assert results(TorchEngine(models.config(llama)), asked) == answers(Reference(llama), [], asked)


def test_a_model_that_decodes_wrongly_in_a_batch_takes_the_plain_path(llama, expected, monkeypatch, caplog):
    summarise = decode_batch._summarise
    monkeypatch.setattr(decode_batch, "_summarise", lambda q, k, v, scale: summarise(q, k, v * 0, scale))
    engine = TorchEngine(models.config(llama))
    assert "decoding in a batch changes its output" in caplog.text
    assert results(engine, ASKED[:3]) == {each: expected[each] for each in ASKED[:3]}


def test_more_replies_that_join_and_leave_take_no_more_kernels(llama, monkeypatch):
    models.as_on_a_gpu(monkeypatch)

    def kernels(count):
        engine = TorchEngine(models.config(llama, dtype="bfloat16"), BatchLimits(999, 99, 9999))
        with Kernels() as counted:
            ask_once(engine, [GenerationRequest(f"Why {n:02}?", 2 + n % 3) for n in range(count)])
        return counted.names

    assert kernels(24) == kernels(6)


def test_both_tokens_of_a_tie_are_greedy():
    scores = packed.token_scores(torch.tensor([[2.0, 1, 2]], dtype=torch.bfloat16), [0] * 3, [0, 1, 2])
    assert [each.is_greedy for each in scores] == [True, False, True]
