"""Numbers that a writer turned into floats, and files that are joined by id."""

import pandas as pd
import pytest

from evalrun.core.hashing import digest
from evalrun.evaluators.builtin.rows.reader import RowReader
from evalrun.storage import Storage
from evalrun_api.evaluator import Evaluator

RECORDED = {"keys": {"prediction": "reply"}, "metrics": ["exact_match"]}


def saved(bench, name, **columns):
    table, path = pd.DataFrame(columns), bench.folder / name
    getattr(table, f"to_{path.suffix[1:]}")(path)
    return str(path)


@pytest.mark.parametrize("name", ["a.parquet", "a.feather", "a.json", "a.csv"])
def test_whole_number_stored_as_a_float_is_that_number(bench, name):
    golds, replies = [12.0, 12.0, 12.0, 2.5, 1e-05], ["12", "12.0", "120", "2.5", "0.00001"]
    uri = saved(bench, name, question=list("abcde"), target=golds, reply=replies)
    assert bench.score("key2_qa", uri, **RECORDED).column("eval_score") == [1, 1, 0, 1, 1]


def test_float_gold_keeps_the_id_that_stored_results_have(bench):
    uri = saved(bench, "a.parquet", question=["q"], target=[12.0])
    evaluator = Evaluator.model_validate({"label": "a", "evalType": "key2_qa", "dataset": {"uri": uri}})
    [row] = RowReader(Storage(), evaluator).rows()
    assert row.id == digest([{"question": "q", "target": "12.0"}, []])


def test_float_label_names_a_choice_by_its_text(bench):
    rows = [{"question": "q", "choices": [15, 12], "label": 12.0, "reply": "B"}]
    assert bench.score("key3_q_choices_a", rows).values == {"letter_acc": 1}


@pytest.mark.parametrize("name", ["b.parquet", "b.csv", "b.json"])
def test_join_sees_through_the_other_files_format(bench, name):
    shared = {"tags": [["x", "y"], ["z"]], "hard": [True, False]}
    uri = saved(bench, "a.parquet", id=[1, 2], question=list("ab"), target=list("xy"), **shared)
    replies = saved(bench, name, id=[1.0, 2.0], reply=[["x", "x"], ["y", "n"]], **shared)
    run = bench.score("key2_qa", uri, dataset={"predictions": replies}, **RECORDED)
    assert run.values["exact_match"] == 0.75


@pytest.mark.parametrize(
    ("other", "message"),
    [({"id": 1, "tags": ["y"]}, "differ in 'tags'"), ({"id": [1]}, "id must be a text or a number")],
)
def test_join_that_cannot_be_right_is_refused(bench, other, message):
    rows = [{"id": 1, "tags": ["x"], "question": "q", "target": "a", "reply": "a"}]
    assert message in bench.score("key2_qa", rows, dataset={"labels": bench.rows([other])}).refusal()
