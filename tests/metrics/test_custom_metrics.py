import os
import sys

import pytest

import evalrun
from evalrun.evaluators.builtin.metrics import custom
from evalrun_api.evaluator import Evaluator
from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.runs import served

ROWS = [
    {"question": "q", "target": "t", "limit": 3, "reply": reply} for reply in ("ab", "abcdef", "boom", "exit")
]
MODULE = """
import os

def is_short(answer, row):
    return len(answer) <= row["limit"]

def row_first(row, reply):
    return is_short(reply, row)

def unnamed(a, b):
    return is_short(a, b)

def length(answer, row):
    return len(answer)

length.bounds, length.lower_is_better = (1, 5), True

def fragile(answer, row):
    if answer == "exit":
        os._exit(7)
    return {"ab": 0.5, "abcdef": float("nan")}[answer]
"""


@pytest.fixture(autouse=True)
def team_module(bench, monkeypatch):
    (bench.folder / "team.py").write_text(MODULE)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "team", raising=False)


def test_a_function_beside_the_manifest_is_found_by_import_path(bench):
    assert bench.score("key2_qa", ROWS, metrics=["team:is_short"]).values == {"team:is_short": 0.25}


def test_an_installed_function_is_found_by_entry_point(bench):
    installed = bench.folder / "team-1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: team\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[evalrun.metrics]\nbrevity = team:is_short\n")
    assert bench.score("freeform", ROWS, metrics=["brevity"]).values == {"brevity": 0.25}


def test_a_metric_that_raises_crashes_or_returns_nan_makes_only_that_row_invalid(bench):
    run = bench.score("key2_qa", ROWS, metrics=["team:fragile"], maxInvalid=1)
    assert run.column("eval_error") == ["", "metric_error", "metric_error", "score_crashed"]
    assert run.values == {"team:fragile": 0.5}


def test_arguments_are_bound_by_name_and_else_the_answer_is_first(bench):
    run = bench.score("key2_qa", ROWS, metrics=["team:row_first", "team:unnamed"])
    assert run.values == {"team:row_first": 0.25, "team:unnamed": 0.25}


def test_a_stated_range_gives_no_answer_the_worst_score_and_is_held_to(bench):
    rows = [ROWS[0] | {"reply": reply} for reply in ("ab", "", "abcdef")]
    run = bench.score("key2_qa", rows, metrics=["team:length"], maxInvalid=1)
    assert (run.column("eval_error"), run.values) == (["", "", "metric_error"], {"team:length": (2 + 5) / 2})


EDITED = {
    "edited.py": """
from pathlib import Path
from edited_helper import B
HERE = Path(__file__).parent
C = int((HERE / "c.txt").read_text())

def f(answer, row):
    from edited_late import D
    with open(HERE / "calls.log", "a") as log:
        log.write(answer)
    return 10000 + B + C + D + int((HERE / "e.txt").read_text())
""",
    "edited_helper.py": "B = 1000",
    "c.txt": "100",
    "edited_late.py": "D = 10",
    "e.txt": "1",
}


@pytest.mark.parametrize("model", [None, lambda messages: "ab"], ids=["recorded", "function"])
def test_in_one_process_an_edit_of_a_metrics_files_gives_the_new_result_and_setup(bench, monkeypatch, model):
    monkeypatch.chdir(bench.folder)
    monkeypatch.syspath_prepend(bench.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    rows = ROWS[:1] if model is None else [{"question": "q", "target": "t"}]
    evaluator = bench.evaluator("key2_qa", rows, metrics=["edited:f"])

    def write(name, text):
        """With the same size and time as before, which is all that Python's bytecode cache compares."""
        (bench.folder / name).write_text(text)
        os.utime(bench.folder / name, (1e9, 1e9))

    def result():
        value = evalrun.evaluate(model, evaluator).evaluators["task"].metrics["edited:f"].value
        return value, str(custom.setup(Evaluator.model_validate(evaluator), "edited:f"))

    for name, text in EDITED.items():
        write(name, text)
    results = [result()]
    assert result() == results[0]
    for name, text in EDITED.items():
        write(name, text.replace("1", "2"))
        results.append(result())
    scores, setups = zip(*results, strict=True)
    assert (scores, len(set(setups))) == ((11111, 21111, 22111, 22211, 22221, 22222), 6)


def test_a_module_that_did_not_change_keeps_what_the_caller_set_up_in_it(bench, monkeypatch):
    monkeypatch.syspath_prepend(bench.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (bench.folder / "set_up.py").write_text("SCALE = 1\ndef f(answer, row):\n    return SCALE")
    __import__("set_up").SCALE = 3
    assert bench.score("key2_qa", ROWS, metrics=["set_up:f"]).values == {"set_up:f": 3}


def test_a_missing_function_is_refused(bench):
    assert (
        "Cannot import the metric team:absent"
        in bench.score("key2_qa", ROWS, metrics=["team:absent"]).refusal()
    )


@pytest.mark.parametrize(
    ("names", "passes"), [(["team:is_short", "rubric_judge"], 1), (["rubric_judge", "team:is_short"], 0)]
)
def test_a_metric_works_beside_a_judged_one_though_the_judge_cannot_import_it(bench, names, passes):
    rows = [{"question": "q", "rubric": "r", "limit": 3, "reply": ["ab", "abcdef"]}]
    with ScriptedEndpoint(lambda request: chat('{"judgement_result": false}')) as server:
        run = bench.run(bench.evaluator("freeform", rows, metrics=names), judge=served(server))
    assert run.values == {"team:is_short": 0.5, "rubric_judge": 0, "pass@2": passes}
