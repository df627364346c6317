"""tool_call: recorded calls, an endpoint's calls, and BFCL's data against BFCL's checker."""

import copy
import json
import random
import sys
from collections import defaultdict
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evalrun.answers.tool_calls import mismatch
from tests.support import needs
from tests.support.endpoint import ScriptedEndpoint, chat, error, of_rows
from tests.support.runs import served


def tool(name, **types):
    schema = {"type": "object", "properties": {each: {"type": kind} for each, kind in types.items()}}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def message(*calls, content=None):
    made = [
        {"id": "a", "type": "function", "function": c | {"arguments": json.dumps(c["arguments"])}}
        for c in calls
    ]
    return {"role": "assistant", "content": content, "tool_calls": made}


TOOLS = [tool("weather", city="string", days="integer"), tool("clock")]
OSLO, ROME = call("weather", city="Oslo", days=1), call("weather", city="Rome")
CASES = [
    ([OSLO], [OSLO], 1),
    ([OSLO], message(OSLO), 1),
    ([OSLO], json.dumps([OSLO]), 1),
    ([OSLO], [call("weather", days=1.0, city="Oslo")], 1),
    ([OSLO], [call("weather", city="Oslo", days=True)], 0),
    ([OSLO], [call("weather", city="Oslo", days="1")], 0),
    ([OSLO], [call("weather", city="Oslo")], 0),
    ([ROME], [call("weather", city="Rome", days=1)], 0),
    ([ROME], [call("clock", city="Rome")], 0),
    ([ROME], [{"name": "weather", "arguments": '{"city": "Rome"'}], 0),
    ([call("clock")], [{"name": "clock", "arguments": ""}], 1),
    ([OSLO, ROME], [ROME, OSLO], 1),
    ([OSLO, ROME], [OSLO, OSLO], 0),
    ([OSLO], [OSLO, OSLO], 0),
    ([OSLO], [], 0),
    ([], [], 1),
    ([], "No tool fits.", 1),
    ([], message(content="No tool fits."), 1),
    ([], [OSLO], 0),
    ([], None, 0),
]
LACKS_A_BRACE = f"<tool_call>{json.dumps(ROME)[:-1]}</tool_call>"
WRITTEN = [
    ([OSLO, ROME], "[weather(city='Oslo', days=1), weather(city='Rome')]", 1),
    ([OSLO, ROME], "weather(city='Oslo', days=2**3 / 8);\nweather(city='Rome')", 1),
    ([OSLO], '```python\n[weather(city="Oslo", days=1)]\n```', 1),
    ([ROME], "['weather(city=\"Rome\")']", 1),
    ([ROME], "<think>[clock()]?</think>[weather(city='Rome')]<|eot_id|>", 1),
    ([ROME], "[weather(city='Rome')]\n\nThis gets the weather.", 1),
    ([ROME], "[weather(city='Rome')]\n\nOr else [weather(city='Oslo')].", 0),
    ([ROME], "[weather('Rome')]", 0),
    ([ROME], "[weather(city='Rome', city='Rome')]", 0),
    ([OSLO], "[weather(city='Oslo', days=9**9**9**9)]", 0),
    ([OSLO], "[weather(city='Oslo', days=-1)]", 0),
    ([], f"[weather(days={'-' * 3000}1)]", 0),
    ([call("clock")], "clock()", 1),
    ([OSLO, ROME], "Looking." + "".join(f"<tool_call>{json.dumps(c)}</tool_call>" for c in (OSLO, ROME)), 1),
    ([ROME], f"[TOOL_CALLS]{json.dumps([ROME])}", 1),
    ([ROME], '[TOOL_CALLS]weather[ARGS]{"city": "Rome"}', 1),
    ([ROME], f"<tool_call>{json.dumps(ROME)}</tool_call>{LACKS_A_BRACE}", 0),
    ([ROME], ["Let me look.", {"weather": '{"city": "Rome"}'}], 1),
    ([call("weather", city="<think>")], [call("weather", city="<think>")], 1),
    ([call("clock")], [{"name": "clock", "arguments": "null"}], 1),
    ([], "[weather(city='Rome')]", 0),
    ([], "[weather(city=?)]", 0),
    ([], "[weather(city='Ro", 0),
    ([], "Here is the call:\n[rain(city='Rome')]", 0),
    ([], LACKS_A_BRACE, 0),
    ([], '{"arguments": {"city": "Rome"}, "name": "weather"', 0),
    ([], [{"python": "print(1)"}], 0),
    ([], "<think>No tool fits", 0),
    ([], message(content=""), 0),
    ([], message(content="No.") | {"refusal": "No."}, 0),
    ([], "Error during inference: 500", 0),
    ([], "I could use weather(city='Rome'), but it does not fit.", 1),
    ([], "O(n)", 1),
    ([], "[]", 1),
    ([], '{"tool_calls": []}', 1),
    ([], '{"text": "No tool fits."}', 1),
    ([], '<function_call> {"name": "no_function", "arguments": {}}', 1),
]


def rows(cases):
    return [
        {"question": f"Q{n}", "tools": TOOLS, "calls": c, "reply": r} for n, (c, r, *_) in enumerate(cases)
    ]


def test_recorded_calls(bench):
    outcome = bench.score("tool_call", rows(CASES))
    assert outcome.column("eval_score") == [score for *_, score in CASES]
    assert (
        outcome.samples[6]["eval_details"]["tool_call_match"]["mismatch"]
        == "weather: days is left out, and should be 1"
    )
    assert outcome.result["unparsed"] == 1


def test_calls_that_a_recorded_text_spells(bench):
    outcome = bench.score("tool_call", rows(WRITTEN))
    scores = zip(WRITTEN, outcome.column("eval_score"), strict=True)
    assert [(reply, score) for (_, reply, right), score in scores if score != right] == []


def test_where_no_call_is_right_a_reply_that_failed_earns_nothing(bench):
    replies = [
        (chat("No tool fits."), 1, []),
        (chat("Let me", "length"), 0, ["truncated"]),
        (chat(LACKS_A_BRACE[:30], "length"), 0, ["truncated"]),
        (chat("No.", "content_filter"), 0, ["filtered"]),
        (chat(""), 0, ["unparsed"]),
        (chat(LACKS_A_BRACE), 0, ["unparsed", "call_in_text"]),
        (chat("[weather(city='Rome')]"), 0, ["unparsed", "call_in_text"]),
    ]
    given = [{"question": str(n), "tools": TOOLS, "calls": []} for n in range(len(replies))]
    with ScriptedEndpoint(of_rows(lambda request: replies[int(request.text)][0])) as server:
        outcome = bench.run(bench.evaluator("tool_call", given), model=served(server))
    assert [(s["eval_score"], s["eval_flags"]) for s in outcome.samples] == [each[1:] for each in replies]
    assert "In 2 of 7 rows a reply holds a call that was not read" in str(outcome.result["warnings"])


def test_samples_vote(bench):
    outcome = bench.score("tool_call", rows([([OSLO], [[OSLO], message(OSLO), [ROME], "No."])]))
    assert outcome.values == {"tool_call_match": 0.5, "majority": 1, "pass@4": 1}


def test_a_call_that_was_left_in_the_text_is_counted(bench):
    outcome = bench.score("tool_call", rows([([ROME], LACKS_A_BRACE)]))
    assert outcome.column("eval_flags") == [["unparsed", "call_in_text"]]


def test_parquet_gives_the_same_rows(bench):
    given = rows([([OSLO], [OSLO]), ([ROME], [ROME]), ([ROME], [OSLO]), ([], [])])
    given = [row | {"tools": [TOOLS[0], tool("f", x="number")]} for row in given]
    pq.write_table(pa.Table.from_pylist(given), bench.folder / "a.parquet")
    ids = bench.score("tool_call", given).column("eval_id")
    columnar = bench.score("tool_call", "a.parquet", keys={"prediction": "reply"})
    assert (columnar.column("eval_score"), columnar.column("eval_id")) == ([1, 1, 0, 1], ids)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"calls": [call("wether")]}, "not among the row's tools"),
        ({"calls": None}, "or [] where no call is right"),
        ({"calls": [{"weather": {"city": "Oslo"}}]}, "each argument lists its values"),
        ({"tools": []}, "at least one function"),
        ({"tools": [tool("a.b"), tool("a_b")], "calls": []}, "two tools"),
        ({"reply": [{"tool": "weather", "with": 1}]}, "neither a list of calls"),
    ],
)
def test_bad_rows_are_refused(bench, change, words):
    assert words in bench.score("tool_call", [rows(CASES)[0] | change]).refusal()


def test_an_endpoint_is_sent_the_tools_and_the_earlier_calls(bench):
    turns = [
        {"role": "user", "content": "Oslo, then Rome?"},
        {"role": "assistant", "tool_calls": [OSLO | {"id": "a"}]},
    ]
    turns.append({"role": "tool", "tool_call_id": "a", "content": "Rain."})
    given = [
        {"messages": turns, "tools": TOOLS, "calls": [ROME]},
        {"question": "Hello", "tools": TOOLS, "calls": []},
        {"question": "Think", "tools": TOOLS, "calls": []},
        {"question": "Odd", "tools": [tool("odd")], "calls": []},
    ]

    def answer(request):
        if request.body["tools"] == [tool("odd")]:
            return error(400, "Invalid schema for function 'odd'")
        replies = {"Hello": chat("Hello."), "Think": chat("<think>Well", "length")}
        return replies.get(request.text) or chat(None, "tool_calls", tool_calls=message(ROME)["tool_calls"])

    with ScriptedEndpoint(answer) as server:
        outcome = bench.run(bench.evaluator("tool_call", given, maxInvalid=0.5), model=served(server))
    assert outcome.column("eval_score") == [1, 1, 0, None]
    assert "tool" not in str(outcome.result["warnings"])
    [sent] = [each.body for each in server.requests if "Rain." in each.text]
    assert sent["tools"] == TOOLS
    assert sent["messages"] == [turns[0], message(OSLO, content=""), turns[2]]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


RESULTS = {"simple_python": "simple", "multiple": "multiple_function", "parallel": "parallel_function"}


def gpt_4o_mini(data, category):
    name = f"gorilla_openfunctions_v1_test_{RESULTS.get(category, 'relevance')}_result.json"
    return [each["result"] for each in lines(data / "bfcl/result/gpt-4o-mini-2024-07-18-FC" / name)]


@pytest.mark.parametrize(
    ("category", "right"),
    [("simple_python", 365), ("multiple", 183), ("parallel", 180), ("irrelevance", 187)],
)
def test_bfcls_files_give_its_checkers_figures(bench, data, category, right):
    questions = data / f"bfcl/BFCL_v4_{category}.json"
    pairs = zip(lines(questions), gpt_4o_mini(data, category), strict=True)
    dataset = {"predictions": bench.rows([{"id": row["id"], "result": result} for row, result in pairs])}
    answers = questions.parent / "possible_answer" / questions.name
    dataset |= {"labels": str(answers)} if answers.exists() else {"derive": {"calls": "[]"}}
    outcome = bench.score("tool_call", questions, keys={"prediction": "result"}, dataset=dataset)
    assert outcome.result["valid"] == outcome.result["rows"]
    assert sum(outcome.column("eval_score")) == right


@pytest.fixture
def bfcl_checker(monkeypatch):
    """Its table of models would import every provider's library."""
    monkeypatch.syspath_prepend(needs.tool("bfcl", "tools"))
    models = SimpleNamespace(
        MODEL_CONFIG_MAPPING=defaultdict(lambda: SimpleNamespace(underscore_to_dot=False))
    )
    monkeypatch.setitem(sys.modules, "bfcl_eval.constants.model_config", models)
    from bfcl_eval.eval_checker.ast_eval.ast_checker import Language, ast_checker

    return lambda tools, made, truth, category: ast_checker(
        tools, made, truth, Language.PYTHON, category, ""
    )["valid"]


def drawn(options, draw):
    value = draw.choice(options or [""])
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        return [drawn([each], draw) for each in value]
    if isinstance(value, dict):
        members = {
            name: drawn(each, draw) if isinstance(each, list) else each for name, each in value.items()
        }
        return {name: each for name, each in members.items() if each != ""}
    return value


def changed(value, draw):
    if isinstance(value, list | dict) and value and draw.random() < 0.7:
        at, value = (
            draw.choice(list(value) if isinstance(value, dict) else range(len(value))),
            copy.copy(value),
        )
        value[at] = changed(value[at], draw)
        if draw.random() < 0.2:
            del value[at]
        return value
    near = [value.upper(), f"{value}.", f" {value}"] if isinstance(value, str) else []
    near += [float(value), int(value), value + 1] if isinstance(value, int | float) else []
    return draw.choice([*near, *near, str(value), [value], [], {}, "", None, True, 0])


@pytest.mark.parametrize("category", RESULTS)
def test_verdicts_on_changed_answers_equal_bfcls(data, bfcl_checker, category):
    draw, verdicts = random.Random(0), []
    files = (data / "bfcl" / folder / f"BFCL_v4_{category}.json" for folder in ("", "possible_answer"))
    for row, answer in zip(*map(lines, files), strict=True):
        expected = [{"name": n, "allowed": a} for each in answer["ground_truth"] for n, a in each.items()]
        for _ in range(25):
            made = [call(each["name"]) | {"arguments": drawn([each["allowed"]], draw)} for each in expected]
            if (one := draw.choice(made))["arguments"] and draw.random() < 0.8:
                name = draw.choice(list(one["arguments"]))
                one["arguments"][name] = changed(one["arguments"][name], draw)
            draw.shuffle(made)
            try:
                theirs = bfcl_checker(
                    row["function"],
                    [{c["name"]: c["arguments"]} for c in made],
                    answer["ground_truth"],
                    category,
                )
            except (AttributeError, TypeError):  # on a list that should hold objects, and does not
                theirs = False
            assert (mismatch(made, expected, row["function"]) is None) == theirs, (row["id"], made)
            verdicts.append(theirs)
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8
