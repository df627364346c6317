"""`evalrun estimate`, and the cost in the summary, against what a server was really asked."""

import json
import shutil
import signal
import subprocess

import pytest

import evalrun
from evalrun_api.execution import execution_id
from evalrun_api.fleet.expansion import Expansion
from evalrun_api.fleet.spec import EvalFleet
from tests.support import models, needs
from tests.support.batches import BatchEndpoint
from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.reasoning_model import reasoning_model
from tests.support.runs import COMMAND, command, served

ROWS = [{"question": f"Say {number}", "target": str(number)} for number in range(10)]
PRICES = {"prompt": 2, "cachedPrompt": 1, "output": 10}
VERDICT = '{"judgement_result": true}'


def estimate(path):
    outcome = command("estimate", "-f", path, "--json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def answer(request):
    reply = chat(VERDICT if request.body["model"] in ("judge", "gpt-6-sol") else request.text[-40:])
    reply.body["usage"]["prompt_tokens_details"] = {"cached_tokens": 4}
    return reply


def test_the_estimate_asks_nothing_and_the_summary_has_the_models_cost_and_the_judges(bench):
    def manifest(rows):
        evaluator = bench.evaluator("key2_qa", rows, metrics=["semantic_judge"], generation={"maxTokens": 20})
        judge = served(server, {"prices": {"prompt": 3, "output": 30}}, name="judge", revision="1")
        return bench.manifest(evaluator, model=served(server, {"prices": PRICES}, revision="1"), judge=judge)

    with ScriptedEndpoint(answer) as server:
        before = estimate(manifest(ROWS[:6]))
        assert (server.requests, (bench.folder / "out").exists()) == ([], False)
        assert before["requests"] == before["judge"]["requests"] == {"total": 6, "missing": 6}
        assert (before["maxOutputTokens"], before["judge"]["maxOutputTokens"]) == (6 * 20, 6 * 3 * 512)
        model_most = (1.25 * 2 * before["maxPromptTokens"] + 10 * 120) / 1e6
        assert before["maxCost"] == pytest.approx(model_most + before["judge"]["maxCost"])

        summary = command("run", "-f", manifest(ROWS[:6]), "--json").summary
        # A reply has 10 prompt tokens, of which 4 were cached, and 5 of output.
        model, judge = 6 * (6 * 2 + 4 * 1 + 5 * 10) / 1e6, 6 * (10 * 3 + 5 * 30) / 1e6
        assert summary["cost"] == pytest.approx(
            {"total": model + judge, "model": model, "judge": judge, "unconfirmed": 0}
        )

        stored, more = estimate(manifest(ROWS[:6])), estimate(manifest(ROWS))
        assert (stored["promptTokens"], stored["maxCost"], stored["judge"]["requests"]["missing"]) == (
            0,
            0,
            0,
        )
        assert more["requests"] == more["judge"]["requests"] == {"total": 10, "missing": 4}
        assert "\nCost: 0\n" in command("run", "-f", manifest(ROWS[:6])).out


def test_the_most_is_not_passed_by_a_server_that_charges_all_it_may(bench):
    def greedy(request):
        most = request.body["max_tokens"]
        text = (request.text[-30:] * most)[: 4 * most]
        return chat(text, prompt_tokens=len(request.text.encode()), output_tokens=most)

    rows = [
        {"messages": [{"role": "user", "content": f"é{n}"}, {"role": "user", "content": "More"}]}
        for n in range(2)
    ]
    dialogues = bench.evaluator(
        "freeform", rows, metrics=["rubric_judge"], rubric="Kind", generation={"maxTokens": 500}, maxInvalid=1
    )
    with ScriptedEndpoint(greedy) as server:
        paid = served(server, {"prices": PRICES})
        found = estimate(path := bench.manifest(dialogues, model=paid, judge=paid))
        command("run", "-f", path)
    charged = (
        sum(2 * len(each.text.encode()) + 10 * each.body["max_tokens"] for each in server.requests) / 1e6
    )
    assert (len(server.requests), found["maxOutputTokens"]) == (2 * 2 + 2 * 3, 2 * 2 * 500)
    assert charged <= found["maxCost"] <= 1.2 * charged


def test_a_cap_covers_the_judge_holds_when_run_again_and_can_be_raised(bench):
    evaluator = bench.evaluator("key2_qa", ROWS, metrics=["semantic_judge"], generation={"maxTokens": 5})
    with ScriptedEndpoint(answer) as server:
        paid = {"prices": {"prompt": 0, "output": 2e5}}  # 1 for a reply
        roles = {
            "model": served(server, paid),
            "judge": served(server, paid, name="judge", generation={"maxTokens": 5}),
        }
        for _ in range(2):
            assert "maxCost (13.5) is reached: 13 is spent" in bench.run(
                evaluator, maxCost=13.5, **roles
            ).refusal(1)
            assert len(server.requests) == 13
        assert estimate(bench.folder / "test.yaml")["requests"] == {"total": 10, "missing": 0}
        summary = bench.run(evaluator, maxCost=20, **roles).summary
    assert (summary["cost"]["total"], len(server.requests), summary["warnings"]) == (20, 20, [])


def test_two_commands_that_start_together_keep_to_one_cap(bench):
    evaluator = bench.evaluator("key2_qa", ROWS, generation={"maxTokens": 5})
    with ScriptedEndpoint(answer) as server:
        path = bench.manifest(
            evaluator, maxCost=6, model=served(server, {"prices": {"prompt": 0, "output": 2e5}})
        )
        started = [
            subprocess.Popen([COMMAND, "run", "-f", path], stderr=subprocess.DEVNULL) for _ in range(2)
        ]
        assert [process.wait() for process in started] == [1, 1]
    assert len(server.requests) == 6


def test_without_prices_the_cost_is_unknown_and_a_cap_is_refused(bench):
    evaluator, model = (
        bench.evaluator("key2_qa", ROWS),
        {"name": "m", "endpoint": {"url": "http://127.0.0.1:1"}},
    )
    found = estimate(bench.manifest(evaluator, model=model))
    assert (found["maxCost"], found["notes"]) == (
        None,
        ["The cost is unknown without model.endpoint.prices."],
    )
    assert "needs spec.model.endpoint.prices" in bench.validate(evaluator, model=model, maxCost=1).refusal()


def test_a_fleet_is_the_sum_of_its_runs(bench):
    def model(price):
        endpoint = {"url": "http://127.0.0.1:1", "prices": {"prompt": 0, "output": price}}
        return {"name": f"m{price}", "endpoint": endpoint}

    template = {
        "evaluators": [bench.evaluator("key2_qa", ROWS, generation={"maxTokens": 100})],
        "output": {"uri": "o"},
    }
    document = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalFleet", "metadata": {"name": "fleet"}}
    path = bench.folder / "fleet.yaml"
    path.write_text(
        json.dumps(document | {"spec": {"template": template, "models": [model(1000), model(3000)]}})
    )
    found = estimate(path)
    assert (found["requests"]["total"], found["maxCost"]) == (20, 4)
    assert [run["maxCost"] for run in found["runs"].values()] == [1, 3]


def test_a_fleets_cap_covers_all_its_runs_until_they_have_all_finished(bench):
    def fleet(cap):
        template = {
            "evaluators": [bench.evaluator("key2_qa", ROWS[:2], generation={"maxTokens": 5})],
            "output": {"uri": "o"},
        }
        paid = {"prices": {"prompt": 0, "output": 2e5}}  # 1 for a reply
        models = [served(server, paid, name=name) for name in "ab"]
        document = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalFleet", "metadata": {"name": "fleet"}}
        spec = {"template": template, "models": models, "maxCost": cap}
        (path := bench.folder / "fleet.yaml").write_text(json.dumps(document | {"spec": spec}))
        return path

    with ScriptedEndpoint(answer) as server:
        assert [estimate(fleet(3))[name] for name in ("maxCost", "costCap")] == [4, 3]
        stopped = command("run", "-f", fleet(3))
        assert (stopped.code, "runs share (3) is reached" in stopped.err, len(server.requests)) == (
            1,
            True,
            3,
        )
        assert estimate(fleet(4))["requests"]["missing"] == 1
        assert (command("run", "-f", fleet(4)).code, len(server.requests)) == (0, 4)
        assert (command("run", "-f", fleet(4)).code, len(server.requests)) == (0, 8)


def capped_fleet(models, template, **spec):
    document = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalFleet", "metadata": {"name": "fleet"}}
    return document | {"spec": {"template": template, "models": models, **spec}}


def test_a_finished_run_is_not_paid_again_when_anothers_cap_is_lifted(bench, monkeypatch):
    monkeypatch.chdir(bench.folder)
    evaluators = [bench.evaluator("key2_qa", ROWS[:2], generation={"maxTokens": 5})]

    def run(**cap):
        models = [served(server, {"prices": {"prompt": 0, "output": n * 2e5}}, name=f"m{n}") for n in (1, 2)]
        template = {"evaluators": evaluators, "output": {"uri": str(bench.folder / "o")}, **cap}
        before, found = len(server.requests), evalrun.run_fleet(capped_fleet(models, template))
        kept = sum("fleet had not finished" in str(each.warnings) for each in found.runs.values())
        return [each.body["model"] for each in server.requests[before:]], len(found.failures), kept

    with ScriptedEndpoint(answer) as server:
        assert run(maxCost=2) == (["m1", "m1", "m2"], 1, 0)
        assert run() == (["m2"], 0, 1)
        assert run() == (["m1", "m1", "m2", "m2"], 0, 0)


def test_on_a_cluster_a_fleets_new_cap_starts_no_execution_and_keeps_the_account(bench):
    def runs(cap):
        template = {"evaluators": [bench.evaluator("key2_qa", ROWS)], "output": {"uri": "s3://b/o"}}
        template["gates"] = [
            {"evaluator": "task", "metric": "exact_match", "baseline": {"model": "a"}, "maxDrop": 0.1}
        ]
        models = [{"name": name, "endpoint": {"url": "http://127.0.0.1:1"}} for name in "ab"]
        members = Expansion(EvalFleet.model_validate(capped_fleet(models, template, maxCost=cap))).members()
        return [(each.name, execution_id("uid", each.spec), each.spec.shared_cap.name) for each in members]

    assert runs(10) == runs(14)


def test_a_reasoning_model_gets_a_budget_for_thinking_that_the_estimate_foresees(bench):
    evaluator = bench.evaluator("key2_qa", ROWS[:3], metrics=["exact_match"])
    with ScriptedEndpoint(
        reasoning_model(lambda r: r.text.split("Say ")[1][0], 30_000, has_chat=False)
    ) as server:
        found = estimate(path := bench.manifest(evaluator, model=served(server, {"prices": PRICES})))
        summary = command("run", "-f", path, "--json").summary
    [result] = summary["evaluators"].values()
    assert (result["metrics"]["exact_match"]["value"], found["spareThinkingTokens"]) == (1, 3 * 32768)
    assert found["maxCost"] < summary["cost"]["total"] < found["maxCostIfThinking"]


def test_a_models_own_tokenizer_counts_its_prompts(bench):
    from tokenizers import Tokenizer

    folder = models.download(needs.BASE_MODEL)
    evaluator = bench.evaluator("key2_qa", ROWS, prompt={"template": "{{ question }}, naïvely"})
    found = estimate(bench.manifest(evaluator, model={"name": folder}))
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    expected = sum(len(tokenizer.encode(f"{row['question']}, naïvely")) for row in ROWS)
    assert (found["promptTokens"], found["promptTokensExact"], found["maxCost"]) == (expected, True, 0)


def test_the_example_is_killed_while_its_batch_waits_and_buys_it_once(bench):
    path = shutil.copytree(needs.ROOT / "examples", bench.folder / "examples") / "cost.yaml"
    with BatchEndpoint(answer) as server:
        path.write_text(path.read_text().replace("https://api.openai.com/v1", server.url))
        most = estimate(path)["maxCost"]
        server.is_working.clear()
        with subprocess.Popen([COMMAND, "run", "-f", path], stderr=subprocess.DEVNULL) as process:
            assert server.has_batch.wait(300)
            process.send_signal(signal.SIGKILL)
        server.is_working.set()
        summary = command("run", "-f", path, "--json").summary
    asked_at_once = [each.text for each in server.requests if each.body["model"] == "gpt-6-luna"]
    assert (server.sizes, asked_at_once) == ([8], ["Say hello."])
    assert summary["cost"]["model"] == pytest.approx((8 / 2 + 1) * (6 * 0.15 + 4 * 0.075 + 5 * 0.6) / 1e6)
    assert (summary["cost"]["total"] < most, summary["warnings"]) == (True, [])
