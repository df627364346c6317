"""Recorded replies of real models, against their published scores."""

import json
import re
from collections import Counter
from itertools import pairwise

import pytest

from evalrun.answers.letters import read_letter
from evalrun.answers.math import judge_math
from evalrun.answers.text import exact_match


def rows(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def bbh(data, task):
    path = data / f"bbh-outputs/{task}_understanding_few_shot_template_0-255000.json"
    return json.loads(path.read_bytes())["outputs"]


@pytest.mark.parametrize(
    ("model", "published"),
    [("6b_finetuning", 286), ("6b_verification", 515), ("175b_finetuning", 458), ("175b_verification", 742)],
)
def test_gsm8k_verdicts_equal_the_published_flags(data, model, published):
    solutions = rows(data / "gsm8k/example_model_solutions.jsonl")
    verdicts = [judge_math(row[model]["solution"], [row["ground_truth"]]).correct for row in solutions]
    assert verdicts == [row[model]["is_correct"] for row in solutions]
    assert sum(verdicts) == published


def test_math_verdicts_differ_only_where_a_right_reply_is_flagged_wrong(data):
    differences, right = Counter(), 0
    for row in rows(data / "math-outputs/math_cot_100.jsonl"):
        for reply, flag in zip(row["response"], row["score"], strict=True):
            match = judge_math(reply, [row["answer"]])
            right += match.correct
            if match.correct != flag:
                differences[row["idx"], row["answer"], match.answer, flag] += 1
    assert differences == {
        # The same time of day, with \text around another part of it.
        (3, r"\text{4:30 p.m.}", r"4:30 \text{ p.m.}", False): 8,
        # The same number, without the thousands separator.
        (72, "10{,}000", "10000", False): 1,
    }
    assert right == 728 + 9


def test_math500_solutions_give_their_own_answers(data):
    problems = rows(data / "math500/test.jsonl")
    assert sum(judge_math(row["solution"], [row["answer"]]).correct for row in problems) == 500
    assert (
        sum(judge_math(f"The answer is ${row['answer']}$.", [row["solution"]]).correct for row in problems)
        == 500
    )


def test_math500_solutions_do_not_give_the_next_problems_answer(data):
    problems = rows(data / "math500/test.jsonl")
    passed = {
        (judge_math(row["solution"], [other["answer"]]).answer, other["answer"])
        for row, other in pairwise(problems)
        if row["answer"] != other["answer"] and judge_math(row["solution"], [other["answer"]]).correct
    }
    assert passed == {("5", "x=5")}


@pytest.mark.parametrize("compare", [judge_math, exact_match])
@pytest.mark.parametrize(("task", "published"), [("date", 218), ("sports", 244)])
def test_bbh_scores_as_published(data, task, published, compare):
    assert sum(compare(row["prediction"], [row["target"]]).correct for row in bbh(data, task)) == published


def test_bbh_sports_as_classes_gives_the_known_confusion_matrix(data):
    cells = Counter(
        (row["target"], read_letter(row["prediction"], ["no", "yes"])) for row in bbh(data, "sports")
    )
    assert cells == {("yes", 1): 115, ("no", 1): 6, ("no", 0): 129}


def test_mmlu_pro_refusals_pick_nothing(data):
    """The published 167 includes 7 refusals whose pronoun "I" was taken for the right option."""
    path = data / "mmlu-pro-outputs/model_outputs_gemini-1.5-flash-002_5shots.first400.json"
    outputs = json.loads(path.read_bytes())
    picks = [read_letter(row["model_outputs"], row["options"]) for row in outputs]
    declares = [bool(re.search(r"answer is \([A-J]\)", row["model_outputs"])) for row in outputs]
    assert [pick is not None for pick in picks] == declares
    assert sum(pick == row["answer_index"] for pick, row in zip(picks, outputs, strict=True)) == 160


def test_dataflow_example_has_five_wrong_answers(data):
    """DataFlow also passes math_006, whose (1, 0) is not the gold (-1, 0)."""
    examples = rows(data / "dataflow-examples/unified_bench_eval_type2.jsonl")
    wrong = [
        row["id"] for row in examples if not judge_math(row["model_answer"], [row["golden_label"]]).correct
    ]
    assert (len(examples), wrong) == (15, ["math_002", "math_006", "math_008", "math_012", "math_014"])
