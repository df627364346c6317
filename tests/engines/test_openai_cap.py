"""The cost cap, with pods that share nothing but their storage."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from evalrun.core.errors import EvalrunError
from evalrun.engines.account import Account, Entry
from evalrun.engines.base import stream
from evalrun.engines.openai import token_bounds
from evalrun.engines.openai.engine import OpenAIEngine
from evalrun.storage import Storage
from evalrun.storage.records import RecordFolder
from evalrun_api.prices import Prices
from tests.support import models, needs
from tests.support.endpoint import DROP, ScriptedEndpoint, chat, error, failed_response, response
from tests.support.openai import config, question
from tests.support.reasoning_model import OUT_OF_TOKENS

# An output token costs 1, so a request of at most 10 may cost 10.
PRICES = {"model": Prices(prompt=0, output=1e6)}


def account(folder, cap, shards=1):
    return Account(RecordFolder(Storage(), str(folder)), PRICES, "model", cap, shards)


def spend(server, account, texts, max_tokens=10, **endpoint):
    """The number of outcomes, and the reason why it stopped."""
    count = 0
    with closing(OpenAIEngine(replace(config(server.url, endpoint), account=account))) as engine:
        try:
            for finished in stream(engine, [(text, question(text, max_tokens)) for text in texts]):
                count += len(finished)
        except EvalrunError as stop:
            return count, stop.reason
    return count, None


def length(text):
    return random.Random(text).randint(1, 10)


@pytest.mark.parametrize(("place", "cap"), [("tmp_path", 10), ("tmp_path", 333), ("bucket", 150)])
def test_four_shards_come_close_to_the_cap_and_never_pass_it(request, place, cap):
    folder = request.getfixturevalue(place)
    with (
        ScriptedEndpoint(lambda asked: chat("ok", output_tokens=length(asked.text))) as server,
        ThreadPoolExecutor(4) as pool,
    ):
        shards = [[f"{shard} {n}" for n in range(size)] for shard, size in enumerate([2, 5, 100, 100])]
        ends = list(pool.map(lambda texts: spend(server, account(folder, cap, 4), texts), shards))
    charged, books = sum(length(each.text) for each in server.requests), account(folder, cap)
    assert cap - 10 < charged <= cap
    assert sum(map(books.most, books.entries().values())) == pytest.approx(charged)
    assert (sum(count for count, _ in ends), ends[-1][1]) == (len(server.requests), "CostCapReached")


def test_shards_of_unequal_cost_finish_under_a_cap_that_just_suffices(tmp_path):
    with ScriptedEndpoint(lambda _: chat("ok", output_tokens=10)) as server, ThreadPoolExecutor(2) as pool:
        shards = [["short"], [f"long {n}" for n in range(19)]]
        ends = list(pool.map(lambda texts: spend(server, account(tmp_path, 200, 2), texts), shards))
    assert ends == [(1, None), (19, None)]


def test_what_a_killed_pod_had_claimed_stays_spent(tmp_path):
    (tmp_path / "killed.json").write_text(Entry(role="model", output_tokens=5, ceiling=70).model_dump_json())
    with ScriptedEndpoint(lambda _: chat("ok", output_tokens=10)) as server:
        assert spend(server, account(tmp_path, 100), list("abcdef")) == (3, "CostCapReached")


def test_a_call_without_counts_is_taken_at_its_most_and_an_error_at_nothing(tmp_path):
    silent = chat("ok")
    del silent.body["usage"]
    script = {"dropped": DROP, "silent": silent, "refused": error(400, "prompt is too long")}
    with ScriptedEndpoint(lambda r: script.get(r.text, chat("ok", output_tokens=3))) as server:
        assert spend(server, account(tmp_path, None), ["fine", *script], maxRetries=0) == (4, None)
    [entry] = account(tmp_path, None).entries().values()
    counted = sum(each.text not in script for each in server.requests)
    assert (entry.output_tokens, entry.unconfirmed) == (3 * counted, 20)


def test_an_error_for_a_used_up_limit_is_charged_for(tmp_path):
    with ScriptedEndpoint(lambda _: OUT_OF_TOKENS) as server:
        assert spend(server, account(tmp_path, 35), list("abcdef")) == (3, "CostCapReached")
    assert [entry.output_tokens for entry in account(tmp_path, 35).entries().values()] == [30]


def test_tokens_written_to_the_cache_cost_a_quarter_more_and_stay_under_the_cap(tmp_path):
    reply = chat("ok", prompt_tokens=1000)
    reply.body["usage"]["prompt_tokens_details"] = {"cache_write_tokens": 1000}
    books = replace(account(tmp_path, 3600), prices={"model": Prices(prompt=1e6, output=0)})
    with ScriptedEndpoint(lambda _: reply) as server:
        assert spend(server, books, [letter * 900 for letter in "abcd"]) == (2, "CostCapReached")
    assert sum(map(books.cost, books.entries().values())) == 2500


def test_runs_at_work_together_keep_to_a_shared_cap_at_their_own_prices(tmp_path):
    def run(price):
        prices, shared = {"model": Prices(prompt=0, output=price * 1e6)}, account(tmp_path / "shared", 200)
        own = replace(account(tmp_path / str(price), None), prices=prices, shared=shared)
        return price * 10 * spend(server, own, [str(n) for n in range(30)])[0]

    with ScriptedEndpoint(lambda _: chat("ok", output_tokens=10)) as server, ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(run, [1, 2, 3])) == 200


def test_a_request_without_a_limit_is_refused_under_a_cap(tmp_path):
    with ScriptedEndpoint(lambda _: chat("ok")) as server:
        assert spend(server, account(tmp_path, 100), ["a"], max_tokens=0) == (0, "InvalidSpec")
    assert server.requests == []


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.from_file(f"{models.download(needs.CHAT_MODEL)}/tokenizer.json")


@given(texts=st.lists(st.text(), min_size=1, max_size=40))
def test_the_bound_is_above_a_real_tokenizers_count_of_a_real_template(tokenizer, texts):
    system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
    turns = [("system", system), *(("user", text) for text in texts), ("assistant", "")]
    rendered = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns)
    body = {"messages": [{"role": "user", "content": text} for text in texts], "max_tokens": 1}
    assert token_bounds.most(body, True).prompt >= len(tokenizer.encode(rendered))


@pytest.mark.parametrize(("code", "status"), [("server_error", 200), ("invalid_prompt", 200), ("other", 500)])
def test_the_usage_of_a_failed_reply_is_charged(tmp_path, code, status):
    failed = replace(failed_response(code, output_tokens=20), status=status)
    with ScriptedEndpoint(lambda r: response([], output_tokens=0) if "hello" in r.text else failed) as server:
        _, reason = spend(server, account(tmp_path, 70), list("abcdef"), 20, api="responses", maxRetries=0)
    [entry] = account(tmp_path, 70).entries().values()
    paid = sum("hello" not in each.text for each in server.requests)
    assert (reason, paid, entry.output_tokens, entry.unconfirmed) == ("CostCapReached", 3, 60, 0)
