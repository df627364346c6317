"""Joins, special tokens, windows and stops, which the torch and vllm engines share."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, pre_tokenizers
from tokenizers.models import Unigram
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from evalrun.core.requests import GenerationRequest, LikelihoodRequest, RollingRequest
from evalrun.engines.encoding import Encoder, windows
from evalrun.engines.jobs import TokenScore, Total
from evalrun.engines.stop_texts import cut_at_stop
from evalrun.engines.torch.attention import visibility
from evalrun.engines.torch.packed import Trie, cuts
from evalrun.engines.vocabulary import Vocabulary
from tests.support import models, needs

BOS = "<|endoftext|>"


def load(**settings):
    return AutoTokenizer.from_pretrained(models.download(needs.BASE_MODEL), **settings)


@pytest.fixture(scope="module")
def plain():
    return load()


@pytest.fixture(scope="module")
def marking():
    """A tokenizer that adds BOS and EOS by itself."""
    tokenizer = load(eos_token="<|im_end|>")
    tokenizer.add_bos_token = tokenizer.add_eos_token = True
    assert tokenizer.decode(tokenizer.encode("a")) == f"{BOS}a<|im_end|>"
    return tokenizer


def encode(tokenizer, request, size=50_000):
    return Encoder(Vocabulary(tokenizer, [0], size), 64, 64).encode([("key", request)])


def sides(tokenizer, request):
    """The text that is given, and the text that is scored."""
    (span,) = encode(tokenizer, request).spans
    return tokenizer.decode(span.tokens[: span.first]), tokenizer.decode(span.tokens[span.first :])


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (LikelihoodRequest("Rain", " fell."), (f"{BOS}Rain", " fell.")),
        (LikelihoodRequest(f"{BOS}Rain", " fell."), (f"{BOS}Rain", " fell.")),
        (LikelihoodRequest(f"{BOS}Rain", " fell.", templated=True), (f"{BOS}Rain", " fell.")),
        (LikelihoodRequest("Rain", " fell.", templated=True), ("Rain", " fell.")),
        (LikelihoodRequest("", "Rain fell."), (BOS, "Rain fell.")),
        (RollingRequest("Rain fell."), (BOS, "Rain fell.")),
        (RollingRequest(f"{BOS}Rain fell."), (BOS, "Rain fell.")),
    ],
)
def test_there_is_one_bos_which_is_never_scored_or_invented_for_a_template(marking, asked, expected):
    assert sides(marking, asked) == expected


def test_a_prompt_gets_one_bos_only_from_a_tokenizer_that_adds_it(plain, marking):
    for tokenizer, expected in ((plain, "Rain"), (marking, f"{BOS}Rain")):
        assert tokenizer.decode(encode(tokenizer, GenerationRequest("Rain", 1)).replies[0].prompt) == expected


def test_an_empty_prompt_is_never_sent(plain):
    assert encode(plain, GenerationRequest("", 1)).replies[0].prompt == [plain.bos_token_id]


@pytest.mark.parametrize("choice", ["book", "pad", "books are here"])
def test_choices_follow_the_same_context_when_a_token_spans_the_join(plain, choice):
    assert len(plain.encode(" notebook")) == 1
    assert sides(plain, LikelihoodRequest("Open the note", choice)) == ("Open the note", choice)


def test_a_tokenizer_that_would_put_a_space_at_the_join_scores_the_spanning_token():
    inner = Tokenizer(Unigram([(piece, -1.0) for piece in ["<s>", "▁a", "▁note", "▁notebook", "▁book"]], 0))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>")
    assert sides(tokenizer, LikelihoodRequest("a note", "book")) == ("a", "notebook")


def test_a_span_always_spells_its_request(plain):
    encoder = Encoder(Vocabulary(plain, [0], 50_000), 256, 256)

    @given(st.text("ab e\n.é漢", max_size=8), st.text("ab e\n.é漢", min_size=1, max_size=8))
    def check(context, continuation):
        (span,) = encoder.encode([("key", LikelihoodRequest(context, continuation))]).spans
        assert 1 <= span.first < len(span.tokens)
        assert plain.decode(span.tokens, skip_special_tokens=True) == context + continuation

    check()


@pytest.mark.parametrize(
    ("asked", "code"),
    [
        (LikelihoodRequest("Which tree?", ""), "empty_continuation"),
        (LikelihoodRequest("Which tree? ", ""), "empty_continuation"),
        (RollingRequest(""), "empty_text"),
        (RollingRequest("half \ud83d"), "invalid_text"),
        (RollingRequest(" France"), "unknown_token"),
        (GenerationRequest([{"role": "user", "content": "Hi"}], 1), "needs_chat_template"),
    ],
)
def test_a_request_that_cannot_be_computed_fails_by_name(plain, asked, code):
    jobs = encode(plain, asked, size=4000 if code == "unknown_token" else 50_000)
    assert ([failure.code for _, failure in jobs.refused], jobs.spans, jobs.replies) == ([code], [], [])


@given(st.integers(2, 60), st.integers(1, 20))
def test_windows_score_each_token_once_with_all_the_context_that_fits(length, window):
    cuts = list(windows(length, window))
    assert [at for _, first, end in cuts for at in range(first, end)] == list(range(1, length))
    assert all(start < first and end - start == min(length, window + 1) for start, first, end in cuts)


@pytest.mark.parametrize("bad", [math.nan, -math.inf])
def test_one_window_that_is_not_finite_fails_the_text_once(bad):
    total = Total("key", 2, 9, 10)
    assert total.add(TokenScore(bad, False)) == []
    assert [failure.code for _, failure in total.add(TokenScore(-1.0, True))] == ["non_finite"]


@pytest.mark.parametrize("greedy", [(True, True), (True, False), (False, True)])
def test_a_text_is_greedy_only_if_every_window_is(greedy):
    total = Total("key", 2, 9, 10)
    [(_, scored)] = [finished for each in greedy for finished in total.add(TokenScore(-1.0, each))]
    assert scored.is_greedy is (greedy == (True, True))


@pytest.mark.parametrize(
    ("prompt", "stop", "emitted", "text", "finish"),
    [
        ("Q", "\n\n", "<think>six\n\nplus three</think>9\n\nQ", "<think>six\n\nplus three</think>9", "stop"),
        ("Q", "\n", "<think>six</think>\n\n9\nQ", "<think>six</think>\n\n9", "stop"),
        ("Q <think>\n", "\n\n", "six\n\nplus three</think>9\n\nQ", "six\n\nplus three</think>9", "stop"),
        ("Q <think></think>", "\n", "9\nQ", "9", "stop"),
        (
            "Q",
            "but",
            "<think>perhaps \\boxed{14}, but wait",
            "<think>perhaps \\boxed{14}, but wait",
            "length",
        ),
        ("Q", "\n", "Use a <think> tag\nQ", "Use a <think> tag", "stop"),
        ("Q", "never", "teal<|im_end|> and more", "teal", "stop"),
        ("Q", "never", "teal<|endoftext|> and more", "teal", "stop"),
        ("Q", "<|im_start|>", "teal<|im_start|> and more", "teal", "stop"),
        ("Q", "🇫🇷", "Paris 🇫🇷 and more", "Paris ", "stop"),
    ],
)
def test_where_a_reply_ends(plain, prompt, stop, emitted, text, finish):
    tokens = plain.encode(emitted)
    (reply,) = encode(plain, GenerationRequest(prompt, len(tokens), stop=(stop,))).replies
    outcome = next(filter(None, map(reply.add, tokens)))
    assert (outcome.text, outcome.finish) == (text, finish)
    assert (outcome.output_tokens < len(tokens)) == (finish == "stop")


def test_thinking_tags_stay_even_as_special_tokens():
    tokenizer = load()
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    tokens = tokenizer.encode("<think>six</think><repo_name>9")
    assert Vocabulary(tokenizer, [0], 50_000).decode(tokens) == "<think>six</think>9"


PIECES = st.lists(st.sampled_from(["<think>", "</think>", "\n", " ", "a", "b", "<"]), max_size=9).map("".join)


@given(PIECES, st.lists(st.text("ab\n<", min_size=1, max_size=3), max_size=3), st.booleans(), st.booleans())
def test_a_growing_reply_ends_where_the_whole_one_does(text, stops, thinking_open, may_think):
    cuts = {cut_at_stop(text[:end], stops, thinking_open, may_think) for end in range(len(text) + 1)}
    assert cuts - {None} <= {cut_at_stop(text, stops, thinking_open, may_think)}


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=2, max_size=8), st.data())
def test_a_node_of_the_trie_sees_its_own_sequence_and_nothing_else(sequences, data):
    cached, *added = sequences
    trie = Trie(cached)
    starts = [data.draw(st.integers(0, len(tokens) - 1)) for tokens in added]
    placed = [trie.add(tokens, start) for tokens, start in zip(added, starts, strict=True)]
    kept = trie.depths[0]
    slots, visible = torch.tensor(cached[:kept] + trie.tokens), visibility(torch.tensor(trie.depths), kept)
    for tokens, start, nodes in zip(added, starts, placed, strict=True):
        seen = [slots[visible[node]].tolist() for node in nodes]
        assert seen == [tokens[: end + 1] for end in range(start, len(tokens))]


@given(st.lists(st.integers(1, 30), max_size=6), st.integers(1, 8))
def test_chunks_hold_every_node_once(lengths, size):
    depths = [depth for length in lengths for depth in range(length)]
    chunks = [range(*each) for each in cuts(depths, size)]
    assert [node for chunk in chunks for node in chunk] == list(range(len(depths)))
    assert all(0 < len(chunk) <= size for chunk in chunks)


def test_a_chunk_ends_with_a_long_text_but_not_with_a_short_one():
    assert list(cuts([*range(10), *range(6)], 4)) == [(0, 3), (3, 6), (6, 10), (10, 13), (13, 16)]
    assert list(cuts([*range(3), *range(3), *range(2)], 4)) == [(0, 4), (4, 8)]
