"""Metrics on recorded replies, against worked examples."""

import random

import pytest
import torch
from torchmetrics.functional import classification

CHOICES = ["north", "east", "south", "west"]


def qa(*pairs):
    return [{"question": f"q{n}", "target": gold, "reply": reply} for n, (gold, reply) in enumerate(pairs)]


def test_words_and_equations_score_right_under_math_verify(bench):
    rows = qa(
        ("Paris", "Paris"), ("x = 4", "So x = 4."), ("x = 4", "y = 4"), ("8", "48"), ("3\n#### 18", "18")
    )
    assert bench.score("key2_qa", rows).column("eval_score") == [1, 1, 0, 0, 1]


def test_a_reply_without_an_answer_scores_zero_and_stays_in_the_denominator(bench):
    run = bench.score("key2_qa", qa(("4", "4"), ("4", ""), ("4", None), ("4", "  ")))
    assert run.values == {"math_verify": 0.25}
    assert (run.result["valid"], run.result["unparsed"], run.result["errors"]) == (4, 3, {})


def test_thinking_is_kept_but_never_graded(bench):
    rows = qa(("9", "<think>It may be 14.</think>9"), ("14", "<think>perhaps \\boxed{14}, but wait"))
    run = bench.score("key2_qa", rows)
    assert run.column("eval_score") == [1, 0]
    assert run.column("eval_reasoning") == ["It may be 14.", "perhaps \\boxed{14}, but wait"]
    assert run.result["truncated"] == 1


def test_stock_math_verify_scores_as_the_library_does_and_counts_golds_it_cannot_read(bench):
    rows = qa(("18", "17 or 18"), ("18", "19"), ("18", "No idea."), ("Paris", "Paris"))
    run = bench.score("key2_qa", rows, metrics=["stock_math_verify"])
    assert run.column("eval_score") == [1, 0, 0, 0]
    assert (run.result["unparsed"], run.result["notes"]) == (2, {"gold_unparsed": 1})


def test_stock_math_verify_past_the_time_limit_on_its_gold_is_invalid_and_not_wrong(bench, monkeypatch):
    monkeypatch.setattr("evalrun.stages.scoring.pool.CPU_SECONDS_PER_REPLY", 2)
    rows = qa(("$7^{7^{7^{7^{7}}}}$", "5"), ("5", "5"))
    run = bench.score("key2_qa", rows, metrics=["stock_math_verify"], maxInvalid=0.5)
    assert (run.result["errors"], run.column("eval_score")) == ({"timeout": 1}, [None, 1])


def test_special_tokens_in_a_recorded_reply_do_not_hide_its_answer(bench):
    rows = qa(("58", "58</s>"), ("58", "<|begin_of_box|>58<|end_of_box|> in 2 ways<|user|>"), ("58", "</s>"))
    run = bench.score("key2_qa", rows, metrics=["math_verify", "exact_match"])
    assert run.values == pytest.approx({"math_verify": 2 / 3, "exact_match": 2 / 3})
    assert run.result["unparsed"] == 1


def test_a_gold_that_looks_like_a_list_is_one_answer(bench):
    assert bench.score("key2_qa", qa(("[4, 9]", "[4, 9]"), ("[4, 9]", "4"))).column("eval_score") == [1, 0]


def test_any_of_several_targets_counts_and_none_is_split(bench):
    rows = [
        {"question": "a", "targets": ["H2O", "water"], "reply": "Water."},
        {"question": "b", "targets": '["the red car", "blue"]', "reply": "red bus"},
        {"question": "c", "targets": "salt; pepper", "reply": "salt"},
    ]
    run = bench.score("key2_q_ma", rows, metrics=["any_math_verify", "exact_match", "token_f1"])
    assert run.values == pytest.approx(
        {"any_math_verify": 1 / 3, "exact_match": 1 / 3, "token_f1": (1 + 0.5 + 2 / 3) / 3}
    )


def test_an_answer_pattern_replaces_the_usual_reading(bench):
    rows = qa(("7", "RESULT<7> after 3 steps"), ("3", "no marker, 3"))
    run = bench.score("key2_qa", rows, answerPattern=r"RESULT<(.+?)>")
    assert (run.column("eval_score"), run.result["unparsed"]) == ([1, 0], 1)


def test_multi_select_metrics_differ_as_in_the_worked_example(bench):
    cases = [(["A"], "A"), ([0, 1, 2], ["A", "D"]), ("B, C", "No idea.")]
    rows = [{"question": "q", "choices": CHOICES, "labels": gold, "reply": reply} for gold, reply in cases]
    run = bench.score("key3_q_choices_as", rows, metrics=["micro_f1", "set_f1", "exact_set"])
    assert run.values == pytest.approx({"micro_f1": 4 / 9, "set_f1": 7 / 15, "exact_set": 1 / 3})
    assert run.samples[1]["eval_pred"] == {
        "pred_set": [0, 3],
        "gold_set": [0, 1, 2],
        "precision": 0.5,
        "recall": 1 / 3,
        "f1": 0.4,
        "jaccard": 0.25,
        "exact_set": 0,
    }


@pytest.mark.parametrize(
    ("label_format", "label", "reply"), [("index0", 2, 2), ("index1", 3, "3"), ("letter", "C", "(c)")]
)
def test_a_recorded_number_means_what_a_label_means(bench, label_format, label, reply):
    rows = [{"question": "q", "choices": CHOICES, "label": label, "reply": reply}]
    run = bench.score("key3_q_choices_a", rows, dataset={"labelFormat": label_format})
    assert (run.values, run.column("eval_pred")) == ({"letter_acc": 1}, [2])


@pytest.mark.parametrize("positives", [0.0, 0.4])
def test_classification_equals_torchmetrics(bench, positives):
    draw, classes = random.Random(1), ["ham", "spam"]
    gold, predicted = ([int(draw.random() < positives) for _ in range(60)] for _ in range(2))
    rows = [
        {"question": str(n), "label": g, "reply": classes[p]}
        for n, (g, p) in enumerate(zip(gold, predicted, strict=True))
    ]
    run = bench.score(
        "key3_q_choices_a", rows, classes=classes, metrics=["MulticlassAccuracy", "BinaryF1Score"]
    )
    pair = torch.tensor(predicted), torch.tensor(gold)
    assert run.values["MulticlassAccuracy"] == pytest.approx(
        classification.multiclass_accuracy(*pair, 2, "micro").item()
    )
    assert run.values["BinaryF1Score"] == pytest.approx(classification.binary_f1_score(*pair).item())
    assert run.result["confusionMatrix"]["counts"] == classification.binary_confusion_matrix(*pair).tolist()
    assert run.result["confusionMatrix"]["classes"] == classes


def test_freeform_takes_its_default_metric_from_the_key_given(bench):
    by_pattern = [
        {"question": "q", "pattern": r"\b1969\b", "reply": reply} for reply in ("In 1969.", "19690")
    ]
    by_words = [
        {"question": "q", "keywords": ["red", "blue"], "reply": r} for r in ("Blue, red", "red", "red")
    ]
    assert bench.score("freeform", by_pattern).values == {"regex": 0.5}
    assert bench.score("freeform", by_words).values == {"keywords": pytest.approx(1 / 3)}


def test_several_samples_give_mean_majority_and_pass_at_k(bench):
    rows = qa(("1/2", ["3", "0.5", "\\frac{1}{2}", "4", "5"]), ("7", ["1", "1", "7", "", "7"]))
    run = bench.score("key2_qa", rows, metrics=["math_verify", "pass@2"])
    assert run.values == pytest.approx({"math_verify": 0.4, "pass@2": 0.7, "majority": 0.5, "pass@5": 1})


def test_samples_in_a_csv_cell_score_as_in_jsonl(bench):
    (bench.folder / "rows.csv").write_text('question,target,reply\nq,4,"[""4"", ""5"", ""4""]"\n')
    run = bench.score("key2_qa", "rows.csv", keys={"prediction": "reply"})
    assert run.values == pytest.approx({"math_verify": 2 / 3, "majority": 1, "pass@3": 1})


def test_code_gets_pass_at_k_from_its_tests(bench):
    replies = [
        "    return x * 2",
        "    return 2",
        "    return x + x",
        "    raise SystemExit(0)",
        "    print('passed')",
    ]
    task = {
        "question": "def double(x):\n",
        "entryPoint": "double",
        "tests": "def check(f):\n    assert f(4) == 8",
    }
    run = bench.score("code", [task | {"reply": replies}], metrics=["pass@1", "pass@2"])
    assert run.values == pytest.approx({"pass@1": 0.4, "pass@2": 0.7, "pass@5": 1})


def test_k_above_the_sample_count_is_refused(bench):
    run = bench.score("key2_qa", qa(("1", ["2", "2", "2"])), metrics=["pass@8"], maxInvalid=1)
    assert "pass@8 needs 8 samples a row, but there are 3" in run.refusal()


def test_groups_have_their_own_scores_and_a_macro_average(bench):
    rows = qa(("1", "1"), ("1", "1"), ("1", "1"), ("1", "2"))
    rows = [row | {"level": level} for row, level in zip(rows, ["easy", "easy", "easy", 5], strict=True)]
    result = bench.score("key2_qa", rows, groupBy="level").result
    assert result["metrics"]["math_verify"]["value"] == 0.75
    assert result["macro"]["math_verify"]["value"] == 0.5
    groups = {name: (g["rows"], g["metrics"]["math_verify"]["value"]) for name, g in result["groups"].items()}
    assert groups == {"5": (1, 0), "easy": (3, 1)}


def test_clusters_widen_the_interval(bench):
    rows = [
        row | {"passage": n // 20} for n, row in enumerate(qa(*[("1", str(n // 20 % 2)) for n in range(200)]))
    ]
    plain, clustered = (
        bench.score("key2_qa", rows, **by).result["metrics"]["math_verify"]
        for by in ({}, {"clusterBy": "passage"})
    )
    assert plain["value"] == clustered["value"] == 0.5
    assert plain["stderr"] == pytest.approx((0.25 / 199) ** 0.5)
    assert clustered["stderr"] == pytest.approx((0.25 / 9) ** 0.5)


def test_a_reply_on_which_the_checker_hangs_earns_nothing_and_stays_in_the_count(bench, monkeypatch):
    monkeypatch.setattr("evalrun.stages.scoring.pool.CPU_SECONDS_PER_REPLY", 2)
    rows = qa(("2x", "\\boxed{x+x}"), ("5", "\\boxed{7^{7^{7^{7^{7}}}}}"), *[("5", "5")] * 30)
    run = bench.score("key2_qa", rows)
    assert (run.result["errors"], run.result["unparsed"], run.result["notes"]) == ({}, 1, {"ungradable": 1})
    assert run.column("eval_score") == [1, 0, *[1] * 30]
