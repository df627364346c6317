"""The batch API: a request is bought once, whatever happens between its order and its reply."""

import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from evalrun.core.errors import EvalrunError
from evalrun.engines.account import Account
from evalrun.engines.base import BatchRecords, answer, stream
from evalrun.engines.openai import retry
from evalrun.engines.openai.batch import api, batcher, buyer
from evalrun.engines.openai.engine import OpenAIEngine
from evalrun.storage import Storage
from evalrun.storage.records import RecordFolder
from evalrun_api.prices import Prices
from tests.support.batches import BatchEndpoint
from tests.support.endpoint import ScriptedEndpoint, chat, error, failed_response
from tests.support.openai import config, question
from tests.support.reasoning_model import OUT_OF_TOKENS, reasoning_model

TEXTS = [f"text {number}" for number in range(6)]


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(batcher, "QUIET_SECONDS", 0.05)
    monkeypatch.setattr(batcher, "FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(api, "FIRST_DELAY_SECONDS", 0.01)
    monkeypatch.setattr(retry, "FIRST_DELAY_SECONDS", 0.01)


@pytest.fixture
def server():
    with BatchEndpoint(lambda request: chat(request.text.upper())) as served:
        yield served


class Pod:
    """Each call stands for a process of its own. They share only the folder."""

    def __init__(self, server, folder, cap=None):
        self.server, self.folder, self.cap = server, folder, cap
        self.settings = {}

    def account(self):
        records = RecordFolder(Storage(), f"{self.folder}/spending")
        return Account(records, {"model": Prices(prompt=0, output=2e6)}, "model", self.cap)

    def engine(self, execution="first"):
        orders = BatchRecords(RecordFolder(Storage(), f"{self.folder}/orders"), execution)
        settings = config(self.server.url, {"batch": True})
        return closing(OpenAIEngine(replace(settings, batches=orders, account=self.account())))

    def ask(self, texts=TEXTS, execution="first"):
        self.answers = answers = {}
        with self.engine(execution) as engine:
            for finished in stream(engine, [(text, question(text, 10, **self.settings)) for text in texts]):
                answers |= {key: getattr(each, "text", None) or each.code for key, each in finished}
        return answers

    def order_and_end(self, texts=TEXTS):
        self.server.is_working.clear()
        with self.engine() as engine:
            engine.submit([(text, question(text, 10, **self.settings)) for text in texts])
            assert self.server.has_batch.wait(60)
        self.server.is_working.set()

    def refusal(self):
        with pytest.raises(EvalrunError) as raised:
            self.ask()
        return raised.value

    @property
    def cost(self):
        account = self.account()
        entries = account.entries().values()
        assert all(entry.ceiling is None for entry in entries)
        return sum(account.most(entry) for entry in entries if entry.in_batch)


@pytest.fixture
def pod(server, tmp_path):
    return Pod(server, tmp_path)


def shouted(texts=TEXTS):
    return {text: text.upper() for text in texts}


def test_requests_go_in_one_batch_at_half_the_price_and_a_later_pod_reads_it_again(server, pod):
    assert pod.ask() == pod.ask(execution="second") == pod.ask() == shouted()
    assert (server.sizes, [each.text for each in server.requests], pod.cost) == ([6], ["Say hello."], 6 * 5)
    assert server.lines(*server.batches.values())[0]["body"].keys() == {
        *("model", "messages", "max_tokens", "temperature", "top_p", "seed")
    }


def test_a_batch_outlives_its_pod_and_other_shards_buy_only_what_it_lacks(server, pod):
    pod.order_and_end(TEXTS[:4])
    assert (pod.ask(TEXTS[:3]), pod.ask(TEXTS[3:])) == (shouted(TEXTS[:3]), shouted(TEXTS[3:]))
    assert (server.sizes, pod.cost) == ([4, 2], 30)


@pytest.mark.parametrize("place", ["tmp_path", "bucket"])
def test_doubled_pods_buy_each_request_once(server, request, place):
    folder = request.getfixturevalue(place)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda start: Pod(server, folder).ask(TEXTS[start:]), [0, 0, 1, 2]))
    assert answers == [shouted(TEXTS[start:]) for start in (0, 0, 1, 2)]
    assert (sum(server.sizes), Pod(server, folder).cost) == (6, 30)


def test_a_batch_whose_purchase_got_no_answer_is_found_by_its_file_on_any_page(server, pod, tmp_path):
    server.faults = ["unanswered"]
    pod.order_and_end()
    order = tmp_path / "orders/1.json"
    order.write_text(json.dumps(json.loads(order.read_text()) | {"batchId": None}))
    others = {"status": "completed", "input_file_id": server.store(b""), "created_at": time.time()}
    server.batches |= {f"other{number}": {"id": f"other{number}", **others} for number in range(5)}
    assert (pod.ask(), sum(server.sizes), pod.cost) == (shouted(), 6, 30)


def test_a_purchase_that_never_arrived_is_made_again_only_after_a_wait(server, pod, monkeypatch):
    monkeypatch.setattr(buyer, "LOST_AFTER_SECONDS", 0.5)
    server.faults, start = ["lost"], time.time()
    assert (pod.ask(), server.sizes, pod.cost) == (shouted(), [6], 30)
    assert time.time() - start > 0.5


def test_only_what_expired_or_broke_is_bought_again_and_a_refusal_is_the_rows(server, pod):
    first = {"text 0": None, "text 1": error(500), "text 2": error(429)}
    refused = {"text 3": error(400, "flagged")}
    server.handler = lambda r: (
        first.pop(r.text) if r.text in first else refused.get(r.text, chat(r.text.upper()))
    )
    assert pod.ask() == shouted() | {"text 3": "request_rejected"}
    assert (sum(server.sizes), len(server.replies)) == (6 + 3, 5)


def test_the_usage_of_a_failed_reply_is_charged(server, pod):
    first = {"text 0": failed_response("server_error", output_tokens=7)}
    server.handler = lambda r: first.pop(r.text, None) or chat(r.text.upper())
    assert (pod.ask(), pod.cost) == (shouted(), 6 * 5 + 7)


def test_a_setting_that_is_refused_is_found_with_the_test_prompt_and_left_out(server, pod):
    refusal = error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    server.handler = lambda request: refusal if "temperature" in request.body else chat(request.text.upper())
    assert pod.ask() == pod.ask() == shouted()
    assert ({request.text for request in server.requests}, server.sizes) == ({"Say hello."}, [6])


def test_a_batch_that_is_too_large_for_the_queue_is_halved(server, pod):
    server.most_lines = 3
    assert (pod.ask(), server.sizes, pod.cost) == (shouted(), [6, 3, 3], 30)


@pytest.mark.parametrize("is_azure", [False, True])
def test_a_full_queue_is_waited_for_while_another_batch_runs(server, pod, is_azure):
    other = {"id": "other", "status": "in_progress", "input_file_id": server.store(b"{}\n" * 5)}
    server.batches["other"], server.most_lines = other, 6
    server.faults = [error(400, "Enqueued token limit reached", code="token_limit_exceeded")] * is_azure
    looks, page = itertools.count(), server.page

    def ending_in_time(query):
        other["status"] = "completed" if next(looks) >= 4 else "in_progress"
        return page(query)

    server.page = ending_in_time
    assert (pod.ask(), server.sizes, pod.cost) == (shouted(), [5, 6] if is_azure else [5, 6, 6], 30)


def test_batches_grow_again_after_they_were_halved(server, pod):
    def handler(request):
        server.most_lines = 1 if request.text == "Say hello." else 100
        return chat(request.text.upper())

    server.handler = handler
    assert (pod.ask(), server.sizes) == (shouted(), [6, 3, 1, 2, 3])


@pytest.mark.parametrize(("has_chat", "route"), [(True, "/v1/chat/completions"), (False, "/v1/responses")])
def test_a_reasoning_models_first_batch_is_one_that_it_takes_and_a_restart_finds_it(
    server, pod, has_chat, route
):
    server.handler = reasoning_model(lambda request: request.text.upper(), 300, has_chat)
    pod.settings = {"spare_thinking_tokens": 1000}
    pod.order_and_end()
    probes = len(server.requests)
    assert (pod.ask(), server.sizes, len(server.requests)) == (shouted(), [6], probes)
    assert [batch["endpoint"] for batch in server.batches.values()] == [route]


def test_samples_of_one_prompt_are_each_bought_where_no_seed_tells_them_apart(server, pod):
    draws = itertools.count()
    server.handler = reasoning_model(lambda _: str(next(draws)), has_chat=False)
    with pod.engine() as engine:
        asked = [(str(n), question("q", temperature=1.0, sample=n)) for n in range(3)]
        assert len({each.text for finished in stream(engine, asked) for _, each in finished}) == 3


def test_a_line_that_used_up_its_limit_is_bought_once_and_counts_at_its_most(server, pod):
    server.handler = lambda request: OUT_OF_TOKENS
    with pod.engine() as engine:
        assert answer(engine, question("q", 10)).finish == "length"
    with pod.engine() as engine:
        assert answer(engine, question("q", 10)).finish == "length"
    assert (server.sizes, pod.cost) == ([1], 10)


def test_azures_files_and_batches_lie_outside_its_deployment_which_takes_no_single_call(server, pod):
    server.root, server.url = (
        "/openai",
        f"{server.origin}/openai/deployments/d?api-version=2025-04-01-preview",
    )
    refusal = error(400, "The chatCompletion operation does not work with the specified model.")
    server.handler = lambda request: refusal if request.text == "Say hello." else chat(request.text.upper())
    assert pod.ask() == shouted()
    assert [batch["endpoint"] for batch in server.batches.values()] == ["/v1/chat/completions"]
    assert [each.path.partition("?")[0] for each in server.requests] == [
        *("/openai/deployments/d/chat/completions", "/openai/responses")
    ]


def test_a_cancelled_batch_stops_the_run_with_its_replies_and_the_next_buys_the_rest(server, pod):
    server.ending, server.handler = "cancelled", lambda r: chat(r.text.upper()) if r.text < "text 4" else None
    assert (pod.refusal().reason, pod.answers) == ("BatchCancelled", shouted(TEXTS[:4]))
    server.ending, server.handler = "completed", lambda request: chat(request.text.upper())
    assert (pod.ask(), server.sizes) == (shouted(), [6, 2])


def test_an_output_that_is_cut_short_buys_nothing_and_one_that_is_gone_is_bought_again(server, pod, caplog):
    pod.ask()
    name = next(iter(server.batches.values()))["output_file_id"]
    server.files[name] = server.files[name].rpartition(b"\n")[0]
    assert (pod.refusal().reason, server.sizes) == ("BatchIncomplete", [6])
    del server.files[name]
    assert (pod.ask(), server.sizes, pod.cost) == (shouted(), [6, 6], 60)
    assert "is gone" in caplog.text


def test_a_batch_holds_only_what_the_cap_can_pay_at_worst(server, tmp_path):
    # A request may cost 10, and costs 5. The test prompt, which is in no batch, may cost 20 and costs 10.
    capped = Pod(server, tmp_path, cap=35)
    assert (capped.refusal().reason, len(capped.answers)) == ("CostCapReached", 4)
    assert (server.sizes, capped.cost) == ([2, 1, 1], 20)
    assert (Pod(server, tmp_path, cap=50).ask(), len(server.replies)) == (shouted(), 6)


def test_a_refused_purchase_is_explained_and_holds_nothing_back(server, pod):
    server.faults = [error(400, "Billing hard limit has been reached", code="billing_hard_limit_reached")]
    assert (pod.refusal().reason, pod.cost) == ("QuotaExhausted", 0)
    assert (pod.ask(), server.sizes) == (shouted(), [6])


def test_a_server_without_batches_is_named(tmp_path):
    def refuse(connection):
        connection.rfile.read(int(connection.headers["Content-Length"]))
        connection._send(error(404))

    with ScriptedEndpoint(None) as server:
        server.RequestHandlerClass = type("NoRoutes", (server.RequestHandlerClass,), {"do_POST": refuse})
        assert "remove endpoint.batch" in Pod(server, tmp_path).refusal().message
