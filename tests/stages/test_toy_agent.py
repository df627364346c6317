"""An agent that knows only the protocols gets all that the stages give."""

import html
import inspect
import re
from collections import Counter
from pathlib import Path
from urllib.request import urlopen

import pytest
from scipy.stats import binomtest

from evalrun import evaluators
from evalrun.launch import manifest
from evalrun.plan.execution import Execution
from evalrun.stages import infer, prepare, score
from tests.support import needs, toy_agent
from tests.support.endpoint import ScriptedEndpoint, completion, error
from tests.support.runs import run_stages_here, served
from tests.support.viewer import result_id, viewer

CODES = {f"door{number:02}": number % 7 + 1 for number in range(28)}
# Halving finds 4 with one guess, 2 and 6 with two, and the other four codes with three.
CALLS = 4 * (1 + 2 * 2 + 4 * 3)


@pytest.fixture
def doors(bench, monkeypatch):
    monkeypatch.setattr(evaluators, "TASKS", [(lambda _: True, toy_agent.DOORS)])
    run_stages_here(monkeypatch)
    (bench.folder / "doors.txt").write_text("\n".join(f"{door} {code}" for door, code in CODES.items()))
    return bench.evaluator("freeform", "doors.txt", "doors")


def hints(request):
    return re.findall("higher|lower", request.text)


def halves(request):
    steps = (size if hint == "higher" else -size for size, hint in zip((2, 1), hints(request), strict=False))
    return completion(str(4 + sum(steps)))


def counts_up(request):
    return completion(str(1 + len(hints(request))))


def ignore(_report):
    pass


def test_a_run_that_broke_off_goes_on_from_its_stored_turns(bench, doors):
    answered, is_broken = Counter(), True

    def reply(request):
        if is_broken and len(hints(request)) == 2:
            return error(400)
        if "door" in request.text:  # after a refusal, the engine also asks whether anything is answered
            answered[request.text] += 1
        return halves(request)

    with ScriptedEndpoint(reply) as server:
        assert bench.run(doors, model=served(server)).code != 0
        assert answered.total() == CALLS - 16
        is_broken = False
        assert bench.run(doors, model=served(server)).values == {"opened": 1}
    assert len(answered) == answered.total() == CALLS


def test_shards_divide_its_conversations_and_its_score_has_an_interval(bench, doors):
    with ScriptedEndpoint(counts_up) as server:
        execution = Execution(manifest.load(bench.manifest(doors, model=served(server))), "execution")
        prepare.run(execution, ignore)
        infer.run(execution, ignore, shard=0, shards=2)
        assert (
            sum(not hints(each) for each in server.requests) == prepare.still_needed(execution).missing == 14
        )
        for shard in (0, 1, 1):
            infer.run(execution, ignore, shard, shards=2)
    assert len(server.requests) == len({each.text for each in server.requests}) == 4 * (1 + 2 + 5 * 3)
    opened, exact = score.run(execution, ignore).evaluators["doors"].metrics["opened"], binomtest(12, 28)
    assert (opened.value, opened.low, opened.high) == pytest.approx((12 / 28, *exact.proportion_ci()))


def test_a_gate_pairs_its_rows_with_a_baseline(bench, doors):
    with ScriptedEndpoint(halves) as server:
        baseline = bench.run(doors, model=served(server, name="good"), name="good").summary["uri"]
    gates = [{"evaluator": "doors", "metric": "opened", "maxDrop": 0.05, "baseline": {"uri": baseline}}]
    for model, code, verdict in ((counts_up, 3, "failed"), (halves, 0, "passed")):
        with ScriptedEndpoint(model) as server:
            outcome = bench.run(doors, model=served(server, name=model.__name__), gates=gates)
        assert (outcome.code, outcome.summary["gates"][0]["verdict"]) == (code, verdict)


def test_the_viewers_card_shows_what_was_sent_expected_and_done(bench, doors):
    with ScriptedEndpoint(counts_up) as server:
        assert bench.run(doors, model=served(server)).code == 0
    path = f"/samples?id={result_id(bench.folder / 'out', 'test')}"
    with viewer(bench.folder / "out") as url, urlopen(url + path) as response:
        page = response.read().decode()
    [card] = (each for each in re.findall("<article.*?</article>", page, re.DOTALL) if "door06" in each)
    text = " ".join(html.unescape(re.sub("<[^>]*>", " ", card)).split())
    assert "wrong" in text
    assert "Sent Guess the code of door06, from 1 to 7. Expected 7" in text
    assert "Assistant 2 User higher Assistant 3 User higher" in text
    assert "Answer read 3" in text


def test_the_manual_shows_this_agent():
    manual = Path(needs.ROOT, "docs/extending.md").read_text()
    for part in (toy_agent.plan, toy_agent.driver, toy_agent.DoorScorer):
        assert inspect.getsource(part) in manual


@pytest.mark.parametrize(("finish", "count"), [("length", "truncated"), ("content_filter", "filtered")])
def test_a_guess_that_was_stopped_opens_no_door(bench, doors, finish, count):
    with ScriptedEndpoint(lambda _: completion("4", finish)) as server:
        run = bench.run(doors, model=served(server))
    assert (run.values, run.result[count]) == ({"opened": 0}, len(CODES))
