"""A gate compares like with like, and what differs is named."""

import json
import sys
from pathlib import Path

import pytest

from evalrun import evaluators
from evalrun_api.evaluator import Evaluator
from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.runs import command, served

PASSED = "out/runs/default/prod/passed.json"


def rows(reply=None, count=20):
    recorded = {"reply": reply} if reply else {}
    return [{"question": f"q{n}", "target": "1", **recorded} for n in range(count)]


def gate(metric="exact_match", **fields):
    against = {"maxDrop": 0.01, "baseline": {"uri": PASSED}, "onInconclusive": "pass"}
    return {"evaluator": "task", "metric": metric, **against, **fields}


def as_an_earlier_release_stored(path):
    summary = json.loads(path.read_text())
    for described in summary["provenance"]["evaluators"].values():
        del described["setup"], described["isSample"]
    path.write_text(json.dumps(summary))


def test_another_answer_pattern_blocks_until_the_baseline_is_scored_anew(bench):
    def run(name, reply, gates=(), **fields):
        evaluator = bench.evaluator("key2_qa", rows(reply), metrics=["exact_match"], **fields)
        return bench.run(evaluator, name=name, gates=list(gates))

    before = run("prod", "(1) [1]", answerPattern=r"\[(\d)\]").summary["uri"]
    blocked = run("next", "(1) [0]", [gate()], answerPattern=r"\((\d)\)")
    [found] = blocked.summary["gates"]
    assert (blocked.code, found["verdict"]) == (3, "inconclusive")
    assert "the scoring differs in answerPattern" in found["message"]
    assert "stored responses" in found["message"]
    compared = json.loads(command("compare", before, blocked.summary["uri"], "--json").out)
    assert compared["evaluators"]["task"]["exact_match"]["difference"] is None
    assert ["answerPattern" in warning for warning in compared["warnings"]] == [True]
    table = json.loads(command("table", bench.folder / "out", "--json").out)["models"]
    assert {cells["task"]["setup"] for cells in table.values()} == {1, 2}
    run("prod", "(1) [1]", answerPattern=r"\((\d)\)")
    assert run("next", "(1) [0]", [gate()], answerPattern=r"\((\d)\)").code == 0


@pytest.mark.parametrize(
    ("change", "is_old", "named"),
    [
        ({"name": "lenient"}, False, "judge.name"),
        ({"name": "lenient"}, True, "judge.name"),
        ({"revision": "2"}, False, "judge.revision"),
        ({"instructions": "Be kind."}, False, "judge.instructions"),
        ({"generation": {"maxTokens": 99}}, False, "judge.generation.maxTokens"),
        ({"displayName": "ours", "endpoint": {"concurrency": 2}}, False, None),
        ({}, True, None),
    ],
)
def test_another_judge_stops_only_the_gates_on_its_metrics(bench, change, is_old, named):
    evaluator = bench.evaluator("key2_qa", rows("1", 3), metrics=["exact_match", "semantic_judge"])
    with ScriptedEndpoint(lambda _: chat('{"reasoning": "Yes.", "judgement_result": true}')) as server:
        assert bench.run(evaluator, name="prod", judge=served(server)).code == 0
        if is_old:
            as_an_earlier_release_stored(bench.folder / PASSED)
        run = bench.run(evaluator, judge=served(server, **change), gates=[gate(), gate("semantic_judge")])
    plain, judged = run.summary["gates"]
    assert (plain["verdict"], judged["blocking"]) == ("passed", bool(named))
    assert (named or "within") in judged["message"]


def test_a_suites_gate_is_held_to_each_parts_scoring(bench):
    def run(name, gates=(), **fields):
        part = {"metrics": ["exact_match"], "overall": {"suite": "all"}}
        parts = [bench.evaluator("key2_qa", rows("1"), "a", **part)]
        parts += [bench.evaluator("key2_qa", rows("1"), "b", **part, **fields)]
        return bench.run(*parts, name=name, gates=list(gates))

    run("prod")
    [found] = run("next", [gate("overall", evaluator="all")], answerPattern="1").summary["gates"]
    assert (found["blocking"], "in b the scoring differs in answerPattern" in found["message"]) == (
        True,
        True,
    )


def test_other_prompts_and_generation_are_named_and_another_endpoint_model_is_no_other_engine(bench):
    def answer(request):
        reply = chat("1")
        reply.body["model"] = request.body["model"]
        return reply

    def run(name, gates=(), **fields):
        evaluator = bench.evaluator("key2_qa", rows(count=3), metrics=["exact_match"], **fields)
        return bench.run(evaluator, name=name, model=served(server, name=name), gates=list(gates))

    with ScriptedEndpoint(answer) as server:
        run("prod")
        [same] = run("next", [gate()]).summary["gates"]
        changes = {"prompt": {"system": "Be brief."}, "generation": {"maxTokens": 9}}
        [other] = run("next", [gate()], **changes).summary["gates"]
    assert (same["verdict"], "differ" in same["message"], other["verdict"]) == ("passed", False, "passed")
    assert "the prompts differ in prompt.system" in other["message"]
    assert "generation.maxTokens (from the default to 9)" in other["message"]


def test_a_judges_headers_are_not_stored(bench):
    evaluator = bench.evaluator("key2_qa", rows("1", 1), metrics=["semantic_judge"])
    with ScriptedEndpoint(lambda _: chat('{"reasoning": "Yes.", "judgement_result": true}')) as server:
        run = bench.run(evaluator, judge=served(server, {"headers": {"X-Team": "hunter2"}}))
    assert "hunter2" not in Path(run.summary["uri"]).read_text()


def test_a_new_field_counts_as_scoring_and_every_classified_field_exists():
    assert (
        evaluators.part_of("addedLater.inner")
        == evaluators.part_of("codeExecution.timeoutSeconds")
        == "scoring"
    )
    known = {field.alias for field in Evaluator.model_fields.values()}
    assert {field.partition(".")[0] for field in evaluators.PARTS} <= known


def test_a_metrics_code_and_the_file_that_it_reads_are_its_scoring(bench, monkeypatch):
    def run(name, comparison, word, gates=()):
        (bench.folder / "word.txt").write_text(word)
        reading = "pathlib.Path(__file__).with_name('word.txt').read_text()"
        code = f"import pathlib\ndef f(answer, row):\n    return answer {comparison} {reading}\n"
        (bench.folder / "setup_metric.py").write_text(code)
        sys.modules.pop("setup_metric", None)
        evaluator = bench.evaluator("key2_qa", rows("1"), metrics=["setup_metric:f", "exact_match"])
        return bench.run(evaluator, name=name, gates=list(gates)).summary["gates"]

    monkeypatch.syspath_prepend(bench.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    run("prod", "==", "1")
    gates = [gate("setup_metric:f"), gate()]
    for comparison, word, named in [("==", "1", ""), (">=", "1", "the code of"), ("==", "2", "word.txt")]:
        own, built_in = run("next", comparison, word, gates)
        assert (own["blocking"], named in own["message"], built_in["blocking"]) == (bool(named), True, False)


def test_a_column_that_a_metric_may_read_is_its_scoring(bench, monkeypatch):
    def run(name, expected, gates=()):
        data = [{"question": f"q{n}", "expected": expected} for n in range(3)]
        evaluator = bench.evaluator("freeform", data[:: -1 if gates else 1], metrics=["column_metric:f"])
        return bench.run(evaluator, name=name, model=served(server), gates=list(gates)).summary["gates"]

    (bench.folder / "column_metric.py").write_text(
        "def f(answer, row):\n    return answer == row['expected']"
    )
    monkeypatch.syspath_prepend(bench.folder)
    with ScriptedEndpoint(lambda _: chat("1")) as server:
        run("prod", "0")
        [same], [other] = (run("next", each, [gate("column_metric:f")]) for each in "01")
    assert (same["blocking"], other["blocking"], "column expected" in other["message"]) == (False, True, True)
