from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.runs import served


def test_a_row_is_not_shown_its_own_answer(bench):
    rows = [{"question": f"q{number}", "target": f"a{number}"} for number in range(3)]
    prompt = {"template": "{{ question }}", "fewShot": {"uri": "task.jsonl", "count": 2}}
    with ScriptedEndpoint(lambda _: chat("a")) as server:
        run = bench.run(bench.evaluator("key2_qa", rows, prompt=prompt), model=served(server))
    sent = {" ".join(turn["content"] for turn in each.body["messages"]) for each in server.requests}
    assert sent == {"q1 a1 q2 a2 q0", "q0 a0 q2 a2 q1", "q0 a0 q1 a1 q2"}
    assert run.result["notes"] == {"own_example_left_out": 2}
