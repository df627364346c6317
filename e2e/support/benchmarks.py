"""ARC-Easy and GSM8K rows, and what SmolLM2-135M makes of them in float32.

The choices and texts come from transformers alone, one unbatched request at a time. The count on
150 rows is lm-evaluation-harness's 0.573.
"""

import pytest

from e2e.support.kubectl import eventually
from e2e.support.spaces import scores

ARC_CHOICES = [3, 2, 0, 3, 2, 0, 0, 2, 2, 0, 0, 0]
ARC_RIGHT = {12: 5, 150: 86}
GSM8K_TEXTS = [" 16 x 3 = 48", " 2 x 2 x 2 = 4 bolts"]
ARC_ROWS = [12, pytest.param(150, marks=pytest.mark.long)]


def evaluators(space, data, arc_rows):
    arc = {"uri": space.put("arc.jsonl", (data / "arc/arc_easy.jsonl").read_bytes()), "limit": arc_rows}
    gsm8k = {"uri": space.put("gsm8k.jsonl", (data / "gsm8k/test.jsonl").read_bytes()), "limit": 2}
    return [
        {
            "label": "arc",
            "evalType": "key3_q_choices_a",
            "dataset": arc | {"keys": {"question": "query", "label": "gold"}},
            "prompt": {"template": "{{ question }}\nAnswer:"},
        },
        {
            "label": "gsm8k",
            "evalType": "key2_qa",
            "dataset": gsm8k | {"keys": {"target": "answer"}},
            "prompt": {"template": "Question: {{ question }}\nAnswer:"},
            "generation": {"maxTokens": 12, "stop": ["\n"]},
        },
    ]


def check_results(space, summary, arc_rows):
    arc, gsm8k = (space.samples(summary, label) for label in ("arc", "gsm8k"))
    assert [row["eval_pred"] for row in arc[: len(ARC_CHOICES)]] == ARC_CHOICES
    assert [row["generated_ans"] for row in gsm8k] == GSM8K_TEXTS
    accuracy = summary["evaluators"]["arc"]["metrics"]["ll_choice_acc"]["value"]
    assert (len(arc), accuracy) == (arc_rows, pytest.approx(ARC_RIGHT[arc_rows] / arc_rows))


def check_run(run, arc_rows):
    """The score is the same in S3, in status, in kubectl get and on /metrics."""
    space, expected = run.space, ARC_RIGHT[arc_rows] / arc_rows
    status = run.wait_until_ready()
    check_results(space, run.summary(), arc_rows)
    assert scores(status)["arc", "ll_choice_acc"] == pytest.approx(expected)
    assert scores(status)["gsm8k", "math_verify"] == 0

    model = run.spec["model"]["name"]
    header, row = (line.split() for line in space.kubectl("get", "evalrun", run.name).splitlines())
    assert header[:5] == ["NAME", "MODEL", "PHASE", "PROGRESS", "SCORE"]
    assert row[:5] == [run.name, model, "Succeeded", "100%", f"{expected:.4g}"]

    labels = {"namespace": space.name, "run": run.name, "model": model}
    series = (labels | {"evaluator": "arc", "metric": "ll_choice_acc"}, pytest.approx(expected))
    eventually(lambda: series in space.series("evalrun_score"), "the score's series")
