"""report.html: small whatever the run, honest about what it leaves out, and never in a result's way."""

import html
import io
import json
import re
from pathlib import Path

import pytest

from evalrun.cache.responses import ResponseCache
from evalrun.core.requests import Generated
from evalrun.results import report, sinks
from evalrun.results.report import cards
from evalrun.results.scored_rows import added_names
from evalrun.storage import Storage
from evalrun_api.evaluator import OutputColumns
from evalrun_api.provenance import EvaluatorProvenance, MetricProvenance
from evalrun_api.summary import Summary
from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.runs import served

WRONG = {"question": "q", "target": "1", "reply": "2"}
CALL = {"id": "c", "type": "function", "function": {"name": "look_up", "arguments": '{"city": "<b>"}'}}


def page_of(run):
    return Path(run.summary["uri"]).with_name("report.html").read_text()


def exact(bench, rows, **fields):
    return bench.score("key2_qa", rows, metrics=["exact_match"], **fields)


def failing(*_):
    raise TypeError("no")


def test_long_samples_are_whole_in_the_file_and_shortened_and_counted_in_the_report(bench):
    thought = "<&≤" * 4000
    rows = [WRONG | {"question": f"q{n}", "reply": [f"<think>{thought}</think>2"] * 16} for n in range(25)]
    run = exact(bench, [WRONG | {"reply": ["1"] * 16}, *rows])
    assert run.column("reply")[1:] == [row["reply"] for row in rows]
    assert [sample["eval_reasoning"] for sample in run.samples[1:]] == [[thought] * 16] * 25
    page = page_of(run)
    assert len(page.encode()) < 2_000_000
    assert f"The first {page.count('<article')} of 25 wrong or invalid rows" in page
    assert re.search(r"Row (\d+)", page)[1] == "2"
    assert "[9,000 characters left out]" in page
    assert "12 more samples" in page
    assert "<&" not in page


def test_many_groups_and_evaluators_fit_and_what_is_left_out_is_counted(bench):
    fields = exact(bench, [WRONG], groupBy="question").summary
    [result], [described] = fields["evaluators"].values(), fields["provenance"]["evaluators"].values()
    result["groups"] = {f"group {n}": result["groups"]["q"] for n in range(500)}
    labels = [f"task{n}" for n in range(16)]
    fields["evaluators"] = dict.fromkeys(labels, result)
    fields["provenance"]["evaluators"] = dict.fromkeys(labels, described | {"firstPrompt": "<" * 400_000})
    page = report.page(Summary.model_validate(fields), dict.fromkeys(labels, report.Misses())).decode()
    assert len(page.encode()) < 2_000_000
    shown = page.count("<td>group ") // 16
    assert shown > 0
    assert page.count(f"{500 - shown} more groups") == page.count("characters left out") == 16


@pytest.mark.parametrize("question", [["a", "b"], {"text": "a"}, 0])
def test_a_question_that_is_not_text_is_shown(bench, question):
    run = exact(bench, [WRONG, WRONG | {"question": question}], maxInvalid=1)
    assert f'<p class="question">{json.dumps(question)}</p>' in html.unescape(page_of(run))


def test_a_row_that_cannot_be_drawn_is_named(bench, monkeypatch):
    monkeypatch.setattr(cards, "card", failing)
    assert "Row 1 could not be shown" in page_of(exact(bench, [WRONG]))


def test_a_report_that_fails_leaves_the_result_and_a_warning(bench, monkeypatch):
    monkeypatch.setattr(sinks, "page", failing)
    run = exact(bench, [WRONG])
    assert (run.code, run.values) == (0, {"exact_match": 0})
    [warning] = json.loads(Path(run.summary["uri"]).read_text())["warnings"]
    assert warning.startswith("report.html could not be made (TypeError('no'))")


def test_tool_calls_are_stored_shown_counted_and_warned_of(bench):
    texts = {"Only?": None, "Both?": "1"}
    rows = [{"question": each, "target": "1"} for each in (*texts, "None?")]

    def reply(request):
        called = [
            chat(text, "tool_calls", tool_calls=[CALL]) for q, text in texts.items() if q in request.text
        ]
        return called[0] if called else chat("1")

    with ScriptedEndpoint(reply) as server:
        run = bench.run(bench.evaluator("key2_qa", rows, metrics=["exact_match"]), model=served(server))
    assert [sample.get("eval_tool_calls") for sample in run.samples] == [[CALL], [CALL], None]
    assert run.column("eval_flags") == [["unparsed", "only_tool_call"], ["tool_call"], []]
    assert run.result["notes"] == {"only_tool_call": 1, "tool_call": 1}
    only, both = run.result["warnings"]
    assert only.startswith("In 1 of 3 rows a reply is a tool call with no answer")
    page = page_of(run)
    assert all(text in html.unescape(page) for text in (only, both, json.dumps(CALL)))
    assert '"<b>' not in page


def test_the_engines_behind_reused_responses_are_listed_and_shown(bench):
    def run(*questions):
        rows = [{"question": each, "target": "1"} for each in questions]
        return bench.run(bench.evaluator("key2_qa", rows, metrics=["exact_match"]), model=model)

    with ScriptedEndpoint(lambda request: chat("1")) as server:
        model = served(server, revision="1")
        first = run("a", "b", "c").summary
        keys = [key for file in bench.folder.rglob("*.chunk") for key in _take_keys(file)]
        store = ResponseCache(Storage(), str(bench.folder / "out"), first["provenance"]["model"]["key"])
        for key, version in zip(keys, ["vllm 0.32.0", "vllm 0.31.0", "vllm 0.32.0"], strict=True):
            store.add({key: Generated("1", changes=("the endpoint refused a seed.",))}, "earlier", version)
        store.add({"another": Generated("1")}, "earlier", "vllm 0.1.0")
        again = run("a", "b", "c")
    assert again.summary["provenance"]["inference"]["engineVersions"] == ["vllm 0.31.0", "vllm 0.32.0"]
    assert "<dd>vllm 0.31.0, vllm 0.32.0</dd>" in page_of(again)
    assert "For 3 of the model's responses, the endpoint refused a seed." in html.unescape(page_of(again))


def _take_keys(chunk):
    header = chunk.read_bytes().partition(b"\n")[0]
    chunk.unlink()
    return json.loads(header)["keys"]


@pytest.mark.parametrize(
    ("part", "value", "said"),
    [
        ("trajectory", [{"role": "assistant", "content": "x" * 5000}] * 9, "5 more turns"),
        (
            "trajectory",
            [[{"role": "tool", "status": "ok", "code": "x" * 5000, "content": ""}]] * 9,
            "5 more samples",
        ),
        ("details", {"elo": {"battles": [{"opponent": "x" * 5000}] * 9}}, "5 more battles"),
        ("details", {"judge": [{"judge": "x" * 5000}] * 9}, "5 more samples"),
    ],
)
def test_every_long_list_in_a_row_is_cut_in_the_report_and_whole_in_the_viewer(part, value, said):
    names = added_names(OutputColumns())
    metrics = {"judge": MetricProvenance(aggregate="mean", lower_is_better=False)}
    described = EvaluatorProvenance.model_construct(columns=names, metrics=metrics)
    sample = {names["score"]: 0, names["valid"]: True, names["details"]: {}, names[part]: value}
    misses = report.Misses()
    misses.add(1, 0)
    misses.draw(io.BytesIO(json.dumps(sample).encode()), described, 1)
    assert said in misses.wrong.drawn[0]
    assert misses.wrong.drawn[0].count("[2,000 characters left out]") == 4
    whole = report.environment().get_template("parts.html").module.sample(cards.card(1, sample, described))
    assert whole.count("x" * 5000) == 9
