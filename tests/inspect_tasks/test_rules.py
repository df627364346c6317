"""Reuse changes no result, a setup names what differs, a failure earns nothing, and tools hold no keys."""

import json
import os

import pytest

from tests.support.endpoint import ScriptedEndpoint, chat, error
from tests.support.inspect_tasks import task
from tests.support.runs import served


def rule(name, args=None, inspect=None, **fields):
    return {"inspect": {"task": f"tasks/rules.py@{name}", "args": args or {}, **(inspect or {})}, **fields}


def calling(name, finish="tool_calls", extra=None, **arguments):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return chat(None, finish, tool_calls=[call | (extra or {})])


def parrot(request):
    """Calls the tool, with the question as its code if it takes any, and repeats the result."""
    last, name = request.body["messages"][-1], request.body["tools"][0]["function"]["name"]
    if last["role"] == "tool":
        return chat(last["content"])
    return calling(name, code=last["content"]) if name == "python" else calling(name)


def test_tools_and_scorers_run_again_and_the_setup_names_what_was_edited(bench, monkeypatch):
    folder = bench.folder / "tasks"
    (folder / "fact.txt").write_text("Paris")
    (folder / "key1.txt").write_text("Paris")
    setups = []

    def after(file=None, old="", new=""):
        """The score, the calls computed and reused, and the entries of the setup that changed."""
        if file:
            (folder / file).write_text((folder / file).read_text().replace(old, new))
        run = bench.run(rule("reading"), model=served(server, revision="1"))
        setup = run.summary["provenance"]["evaluators"]["reading"]["setup"]
        setups.append({(part, *each) for part in ("prompts", "scoring") for each in setup[part].items()})
        changed = {each[:2] for each in setups[-1] ^ setups[-2:][0]}
        return run.values, run.summary["requests"]["computed"], run.summary["requests"]["reused"], changed

    right, wrong = {"accuracy": 1}, {"accuracy": 0}
    with ScriptedEndpoint(parrot) as server:
        assert after() == (right, 2, 0, set())
        with monkeypatch.context() as patch:
            patch.delattr("evalrun.stages.infer.run")
            assert after("key1.txt", "Paris", "Rome") == (wrong, 0, 2, {("scoring", "the file key1.txt")})
        assert after("fact.txt", "Paris", "Rome") == (right, 1, 1, {("prompts", "the file fact.txt")})
        assert after("rules.py", "text.strip()", "text.upper()") == (
            *(wrong, 0, 2),
            {("scoring", "the scorer by_key")},
        )
        assert after("rules.py", "Look it up.", "Be sure.") == (
            *(wrong, 2, 0),
            {("prompts", "the solver"), ("prompts", "the system message")},
        )


def test_a_rerun_asks_no_grader_and_warns_again(bench, monkeypatch):
    with ScriptedEndpoint(lambda _: chat("GRADE: C")) as server:
        models = {"model": served(server, revision="1"), "judge": served(server, name="grader", revision="1")}
        first = bench.run(rule("judged"), **models)
        monkeypatch.delattr("evalrun.stages.judge.run")
        again = bench.run(rule("judged"), **models)

    assert (first.values, again.values, len(server.requests)) == ({"accuracy": 1}, {"accuracy": 1}, 2)
    assert "in place of openai/gpt-4o" in "".join(again.summary["warnings"])
    assert "limit of time" in "".join(again.result["warnings"])


def test_each_sample_and_epoch_has_its_own_draw(bench):
    with ScriptedEndpoint(lambda _: chat("yes")) as server:
        run = bench.run(rule("tossed"), model=served(server))

    assert [each.body["temperature"] for each in server.requests] == [1] * 10
    assert len({each.body["seed"] for each in server.requests}) == run.summary["requests"]["computed"] == 10
    assert "sampled at temperature 1" in "".join(run.result["warnings"])


def test_only_an_answer_earns_credit(bench):
    replies = {
        "whole": chat("yes"),
        "unread": chat("yes"),
        "used its limit": chat("yes", "length", output_tokens=24),
        "cut short": chat("yes", "length"),
        "cut in thought": chat("<think>yes", "length", output_tokens=24),
        "cut call": calling("look_up", "length"),
        "filtered": chat("yes", "content_filter"),
        "empty": chat(" "),
        "failed": error(400),
    }
    with ScriptedEndpoint(lambda r: replies.get(r.body["messages"][0]["content"], chat("Hello"))) as server:
        run = bench.run(rule("lenient", {"inputs": list(replies)}, maxInvalid=1), model=served(server))

    assert run.column("eval_score") == [1, 1, 1, 0, 0, 0, 0, 0, None]
    assert run.values == pytest.approx(
        {"generous/accuracy": 3 / 8, "counting/share_followed": 6 / 16, "rating/mean": (3 * 5 + 5 * 1) / 8}
    )
    assert (run.result["truncated"], run.result["unparsed"]) == (4, 2)
    rating = run.result["metrics"]["rating/mean"]
    assert 1 <= rating["low"] < rating["high"] <= 5


def test_code_that_ends_or_hangs_the_tasks_process_costs_its_own_row(bench):
    inputs = ["2 + 2", "sys.exit(1)", "1 + 3"]
    with ScriptedEndpoint(parrot) as server:
        run = bench.run(
            rule("running", {"inputs": inputs}, label="ends", maxInvalid=1),
            rule("running", {"inputs": ["9**9**9"], "seconds": 1}, label="hangs", maxInvalid=1),
            model=served(server),
        )

    assert [each["eval_score"] for each in run.samples_of("ends")] == [1, None, 1]
    assert run.summary["evaluators"]["hangs"]["errors"] == {"time_limit": 1}


def test_tools_hold_no_credentials(bench, monkeypatch, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / ".aws").mkdir()
    for name in (".aws/credentials", "token", "notes"):
        (home / name).write_text("planted")
    (bench.folder / ".env").write_text("DOTENV_API_KEY=planted")
    monkeypatch.chdir(bench.folder)
    variables = {"HOME": home, "AWS_WEB_IDENTITY_TOKEN_FILE": home / "token", "SEARCH_API_KEY": "lent"}
    variables |= dict.fromkeys(("AWS_SECRET_ACCESS_KEY", "HF_TOKEN", "EVALRUN_JUDGE_API_KEY"), "planted")
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    expected = {
        "'planted' in str(os.environ)": "False",
        "os.environ['SEARCH_API_KEY']": "'lent'",
        f"open('{home}/notes').read()": "'planted'",
        f"open('{home}/.aws/credentials').read()": "PermissionError",
        f"subprocess.run(['cat', '{home}/token'], capture_output=True).stdout": "b''",
        "open('.env').read()": "PermissionError",
        f"open('/proc/{os.getpid()}/environ').read()": "PermissionError",
    }
    evaluator = rule("running", {"inputs": list(expected)}, {"passEnv": ["SEARCH_API_KEY"]})
    with ScriptedEndpoint(parrot) as server:
        assert bench.run(evaluator, model=served(server)).column("generated_ans") == list(expected.values())


def test_the_tasks_settings_reach_the_server_or_the_summary(bench):
    def reply(request):
        if request.body["messages"][-1]["role"] == "user" and "tools" in request.body:
            return calling("python", extra={"extra_content": {"signature": "s"}}, code="2 + 2")
        return chat("<think>Hm.</think>4")

    def doubted(label, **config):
        evaluator = task("doubted", {"count": 1}, label=label)
        evaluator["inspect"]["config"] = config | {"extra_headers": {"X-Task": label}}
        return evaluator

    with ScriptedEndpoint(reply) as server:
        run = bench.run(
            doubted("auto", effort="low"),
            doubted("last", reasoning_history="last"),
            doubted("none", reasoning_history="none"),
            rule("running", {"inputs": ["Add."]}),
            model=served(server),
        )

    last = {each.headers.get("X-Task"): each for each in server.requests}
    assert [last[label].text.count("Hm.") for label in ("auto", "last", "none")] == [2, 1, 0]
    assert last[None].body["messages"][1]["tool_calls"][0]["extra_content"] == {"signature": "s"}
    assert "effort was not applied" in "".join(run.summary["warnings"])


def test_a_grader_that_fails_beside_another_scorer_makes_the_row_invalid(bench):
    def answer(request):
        if request.body["model"] == "scripted":
            return chat("yes")
        return chat("GRADE: C" if "First?" in request.text else "I cannot grade this.")

    gates = [{"evaluator": "twice_scored", "metric": "model_graded_qa/accuracy", "min": 0.9}]
    with ScriptedEndpoint(answer) as server:
        models = {"model": served(server), "judge": served(server, name="grader")}
        run = bench.run(rule("twice_scored", maxInvalid=1), gates=gates, **models)
    assert (run.result["errors"], run.code) == ({"unscored": 1}, 3)
