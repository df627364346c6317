"""Rows with several user turns."""

import json

import pytest

from tests.support.endpoint import ScriptedEndpoint, chat, error
from tests.support.runs import command, served

VERDICT = '{"judgement_result": true}'


def test_mt_benchs_turns_are_asked_one_after_the_other_and_once(bench, data):
    file = data / "mt-bench/mt_bench/question.jsonl"
    turns = [json.loads(line)["turns"] for line in file.read_text().splitlines()[:3]]
    evaluator = bench.evaluator("freeform", file, keys={"question": "turns"}, dataset={"limit": 3})
    evaluator["dataset"]["derive"] = {"rubric": "'It is helpful.'"}

    def reply(request):
        if request.body["model"] == "judge":
            return chat(VERDICT)
        return chat(f"<think>Hm.</think>Reply to {len(request.body['messages'][-1]['content'])} characters.")

    with ScriptedEndpoint(reply) as server:
        models = {"model": served(server, revision="1"), "judge": served(server, name="judge", revision="1")}
        run = bench.run(evaluator, **models)
        assert bench.run(evaluator, **models, name="again").values == run.values

    sent = [[m["content"] for m in each.body["messages"]] for each in server.requests]
    judged = "".join(each.text for each in server.requests if each.body["model"] == "judge")
    for (first, second), row in zip(turns, run.samples, strict=True):
        own = f"Reply to {len(first)} characters."
        assert (sent.count([first]), sent.count([first, own, second])) == (1, 1)
        assert row["generated_ans"] == f"Reply to {len(second)} characters."
        assert own in judged


def two_turns(bench, *seconds):
    rows = [{"question": [f"Hello {number}.", each], "target": "4"} for number, each in enumerate(seconds)]
    return bench.evaluator("key2_qa", rows)


@pytest.mark.parametrize(("finish", "score"), [("stop", 1), ("length", 0), ("content_filter", 0)])
def test_an_earlier_reply_that_failed_earns_the_dialogue_nothing(bench, finish, score):
    with ScriptedEndpoint(lambda each: chat("4", "stop" if "2 + 2" in each.text else finish)) as server:
        assert bench.run(two_turns(bench, "2 + 2?"), model=served(server)).column("eval_score") == [score]


def test_gc_keeps_the_turns_of_an_unfinished_run(bench):
    evaluator, refused = two_turns(bench, "2 + 2?", "3 + 1?"), ["3 + 1?"]

    def run():
        return bench.run(evaluator, model=served(server, revision="1"))

    def gc():
        assert command("gc", str(bench.folder / "out"), "--older-than", 0).code == 0

    with ScriptedEndpoint(lambda each: error(400) if refused[0] in each.text else chat("4")) as server:
        assert run().code == 1
        gc()
        refused[0] = "nothing"
        assert run().summary["requests"] == {"total": 4, "computed": 1, "reused": 3, "failed": 0}
        gc()
    assert not list(bench.folder.rglob("*.chunk"))
