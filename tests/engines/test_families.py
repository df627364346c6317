"""Whole runs on a tiny model of each family, against stock transformers and what the model was taught."""

import pytest

from tests.support.families import FAMILIES, QUESTION, chat
from tests.support.reference import Reference

pytestmark = pytest.mark.model

# From each family's documentation or template: how a reply without thinking starts.
BEFORE_ANSWER = {
    "qwen3": "<think>\n\n</think>\n\n",
    "qwen3-moe": "<think>\n\n</think>\n\n",
    "gpt-oss": "<|channel|>final<|message|>",
    "r1-distill-qwen": "\n</think>\n\n",
    "r1-distill-llama": "\n</think>\n\n",
    "glm4.5": "\n<think></think>\n",
    "glm4.7": "</think>",
}
CHOICES = ["64", "sixty-three, or a little more than that, if I remember rightly"]


def asking(bench, label, gold="64", **generation):
    rows = [{"question": QUESTION, "target": gold}]
    fields = {"prompt": {"template": "{{ question }}"}, "generation": generation, "metrics": ["exact_match"]}
    return bench.evaluator("key2_qa", rows, label, **fields)


def choosing(bench):
    rows = [{"question": QUESTION, "choices": CHOICES, "label": 0}]
    return bench.evaluator("key3_q_choices_a", rows, "choices", prompt={"template": "{{ question }}"})


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_is_scored_as_stock_transformers_and_never_on_its_thinking(bench, family, engine_name, name):
    folder, thinks = family(name), FAMILIES[name].thinks
    outcome = bench.run(
        asking(bench, "whole", maxTokens=60),
        asking(bench, "stopped", maxTokens=60, stop=["\n", "."]),
        asking(bench, "budgeted", maxTokens=4, thinkingTokens=60),
        asking(bench, "cut", gold="63", maxTokens=9),
        choosing(bench),
        model={"name": folder, "engine": engine_name, "chatTemplate": name == "qwen2.5-base" or None},
    )
    results = outcome.summary["evaluators"]
    scores = {label: next(iter(result["metrics"].values()))["value"] for label, result in results.items()}
    assert [scores[label] for label in ("whole", "stopped", "budgeted", "cut")] == [1, 1, 1, 0]
    assert [results[label]["truncated"] for label in ("whole", "stopped", "budgeted", "cut")] == [
        0,
        0,
        0,
        thinks,
    ]
    (whole,) = outcome.samples_of("whole")
    assert whole["generated_ans"] == FAMILIES[name].reply.format(thought="Maybe 63.\n\nNo.", answer="64")

    reference = Reference(folder)
    context = chat(reference.tokenizer, QUESTION) + BEFORE_ANSWER.get(name, "")
    if name == "glm4.7":
        context = context.replace("<think></think>", "</think>")
    expected = [reference.continuation(context, f" {choice}") for choice in CHOICES]
    (scored,) = outcome.samples_of("choices")
    assert scored["eval_details"]["ll_choice_acc"]["loglikelihoods"] == pytest.approx(expected, abs=1e-3)
    assert outcome.summary["provenance"]["inference"]["engineVersions"][0].startswith(engine_name)
    assert not any("base model" in each for each in outcome.summary["warnings"])
