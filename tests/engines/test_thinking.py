"""Every family's thinking markers, as text and as special tokens, from the tokens to the scored answer."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from evalrun.answers import replies
from evalrun.core.requests import GenerationRequest
from evalrun.engines.encoding import Encoder
from evalrun.engines.stop_texts import cut_at_stop, opens_thinking
from evalrun.engines.vocabulary import Vocabulary
from tests.support import models, needs

# As the families' templates and vLLM's reasoning parsers spell a reply.
SPELLINGS = {
    "qwen3": "<think>\n{}\n</think>\n\n{}",
    "glm": "\n<think>{}</think>\n{}",
    "seed": "<seed:think>{}</seed:think>{}",
    "minimax": "<mm:think>{}</mm:think>{}",
    "hunyuan": "<think:6124c78e>{}</think:6124c78e>{}",
    "horizon": "<ifm|think_fast>{}</ifm|think_fast>{}",
    "exaone": "<thought>\n{}\n</thought>\n\n{}",
    "magistral": "[THINK]{}[/THINK]{}",
    "kimi-vl": "◁think▷{}◁/think▷{}",
    "kimi-k3": "<|open|>think<|sep|>{}<|close|>think<|sep|><|open|>response<|sep|>{}<|close|>response<|sep|>",
    "gpt-oss": "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}",
    "gemma4": "<|channel>thought\n{}<channel|>{}",
    "command": "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
    "apertus": "<|inner_prefix|>{}<|inner_suffix|>{}",
    "plamo": "<|plamo:begin_think:plamo|>{}<|plamo:end_think:plamo|>{}",
    "muse": " to=self<|message|>{}<|eom|><|start|>assistant to=user<|message|>{}",
    "inkling": "<|content_thinking|>{}<|content_text|>{}",
}
THOUGHT = "Maybe 63.\n\nOr not. " * 12


def vocabulary_with(text):
    tokenizer = AutoTokenizer.from_pretrained(models.download(needs.BASE_MODEL))
    tokenizer.add_tokens(re.findall(r"<[^<>]+>|\[/?THINK\]|◁/?think▷", text), special_tokens=True)
    return Vocabulary(tokenizer, [0], 50_000)


@pytest.fixture(scope="module")
def as_text():
    return vocabulary_with("")


@pytest.fixture(scope="module")
def as_tokens():
    return vocabulary_with("".join(SPELLINGS.values()))


def written(vocabulary, emitted, max_tokens, **fields):
    request = GenerationRequest("Q", max_tokens, templated=True, **fields)
    (reply,) = Encoder(vocabulary, 4096, 4096).encode([("key", request)]).replies
    return next(filter(None, map(reply.add, [*vocabulary.encode([emitted])[emitted], 0])))


@pytest.mark.parametrize("form", ["as_text", "as_tokens"])
@pytest.mark.parametrize("spelling", SPELLINGS.values(), ids=SPELLINGS)
def test_thinking_is_neither_scored_nor_stopped_nor_taken_from_the_answer(request, form, spelling):
    vocabulary, emitted = request.getfixturevalue(form), spelling.format(THOUGHT, "64")
    whole = replies.read(written(vocabulary, emitted, 30, thinking_tokens=300))
    assert (whole.answer, whole.thinking, whole.is_cut_off) == ("64", THOUGHT.strip(), False)
    going_on = spelling.format(THOUGHT, "64. Or 63")
    assert (
        replies.read(written(vocabulary, going_on, 30, thinking_tokens=300, stop=(".", "\n"))).answer == "64"
    )
    cut = replies.read(written(vocabulary, emitted, 300, thinking_tokens=40))
    assert (cut.answer, cut.is_cut_off) == ("", True)


@pytest.mark.parametrize("thought", ["", "<think>" + " so" * 100 + "</think>"])
def test_an_answer_gets_max_tokens_however_long_the_thought_was(as_tokens, thought):
    generated = written(as_tokens, thought + " cat" * 50, 7, thinking_tokens=200)
    assert (generated.text, generated.finish) == (thought + " cat" * 7, "length")


def test_a_model_that_cannot_think_stops_at_a_first_newline(as_text):
    generated = written(as_text, "\n<think>a</think>b", 50, stop=("\n",))
    assert (generated.text, generated.output_tokens) == ("", 1)


@pytest.mark.parametrize(
    ("tokens", "emitted", "text"),
    [
        ("<|end|>", "teal<|end|> and more", "teal"),
        ("<|user|><|observation|>", "teal<|user|> and more", "teal"),
        ("<turn|>", "teal<turn|> and more", "teal"),
        ("<|start|>", "te<|start|>al", "teal"),
        ("<|begin_of_box|><|end_of_box|>", *["<|begin_of_box|>58<|end_of_box|> in 2 ways"] * 2),
    ],
)
def test_special_tokens_that_a_config_does_not_name(tokens, emitted, text):
    assert written(vocabulary_with(tokens), emitted, 50).text == text


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<|channel|>final<|message|>64", "64"),
        ("<|channel|>final <|constrain|>json<|message|>64", "64"),
        ("<|channel|>commentary<|message|>63<|end|><|start|>assistant<|channel|>final<|message|>64", "64"),
        ("Here is my thought process: 63. Here is my response: 64", "64"),
        ("analysisMaybe 63.assistantfinal64", "64"),
        ("Here is my thought process: 64", "Here is my thought process: 64"),
    ],
)
def test_other_shapes_of_a_reply(as_text, text, answer):
    assert replies.read(written(as_text, text, 80)).answer == answer


@pytest.mark.parametrize(
    ("prompt", "is_open"),
    [("Q: 8*8?\n<reasoning>", False), ("[|assistant|]<thought>\n", True), ("Q: 8*8?\n<think>", True)],
)
def test_a_plain_word_opens_a_thought_only_at_the_start_of_a_turn(prompt, is_open):
    assert opens_thinking(prompt) == is_open


PARTS = [part for spelling in SPELLINGS.values() for part in spelling.split("{}") if part] + ["\n", "a", "t"]


@given(st.lists(st.sampled_from(PARTS), max_size=5).map("".join), st.sampled_from(["\n", "a"]), st.booleans())
def test_a_growing_reply_with_any_markers_ends_where_the_whole_one_does(text, stop, may_think):
    cuts = {cut_at_stop(text[:end], [stop], False, may_think) for end in range(len(text) + 1)}
    assert cuts - {None} <= {cut_at_stop(text, [stop], False, may_think)}
