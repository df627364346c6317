"""Named benchmarks, their mirror, and keys that are derived."""

import os
import shutil
import subprocess

import pytest

from evalrun.cache import encoding
from evalrun.core.hashing import digest
from evalrun.launch import manifest
from evalrun.plan.draft import draft
from evalrun.plan.execution import Execution
from evalrun_api import catalog
from evalrun_api.evaluator import Evaluator
from tests.support import mirror, needs
from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.runs import COMMAND, command

# Of lm-eval 0.4.13's prompts on the same rows, as `python -m benchmarks catalog` prints them.
LM_EVAL_PROMPTS = {
    "gsm8k": "d704d638047d52ed",
    "math500": "812b11a0603ca5d7",
    "mmlu": "e03a791860956283",
    "mmlu_pro": "1bface886d5bb65b",
    "arc_easy": "82fb7757db0d42f8",
    "truthfulqa": "7808e8662f9541d5",
    "nq_open": "5da8abf7e30202f1",
    "humaneval": "b6a0a3631c17754e",
    "mbpp": "8440b82d26193357",
}
# Rows of our own, with the columns that each source has.
UNCHECKED = {
    "aime": ({"Problem": "What is 6 * 7?", "Answer": 42}, "Question: What is 6 * 7?\nAnswer:"),
    "bbh": ({"input": "not True is", "target": "False"}, "Q: not True is\nA:"),
    "arc_challenge": (
        {
            "question": "Which?",
            "choices": {"text": ["a cat", "a dog"], "label": ["1", "2"]},
            "answerKey": "2",
        },
        "Which?\nAnswer: a dog",
    ),
    "hellaswag": (
        {
            "activity_label": "Tea",
            "ctx_a": "[header] Brew [title] Boil water.",
            "ctx_b": "then",
            "endings": ["pour. [step] Wait.", "run."],
            "label": "0",
        },
        "Tea: Brew. Boil water. Then pour. Wait.",
    ),
    "piqa": (
        {"goal": "Dry it", "sol1": "towel", "sol2": "hose", "label": 0},
        "Question: Dry it\nAnswer: hose",
    ),
    "squad": (
        {"title": "T", "context": "Ann ran.", "question": "Who?", "answers": {"text": ["Ann"]}},
        "Answer: Ann\n\nContext: Ann ran.",
    ),
    "mrpc": ({"sentence1": "A.", "sentence2": "B.", "label": 1}, "the same thing?\nAnswer: yes"),
    "mnli": (
        {"premise": "It rains.", "hypothesis": "It is wet", "label": 1},
        "It is wet. True, False or Neither?\nAnswer: Neither",
    ),
}


@pytest.fixture(scope="module")
def copies(data, tmp_path_factory):
    mirror.build(data, folder := tmp_path_factory.mktemp("mirror"))
    return str(folder)


def prompts(bench, evaluator):
    run = manifest.load(bench.manifest(evaluator, model={"name": needs.BASE_MODEL}))
    return [
        mirror.text_of(encoding.encode(each))
        for each in draft(Execution(run, "test"), bench.folder).requests.values()
    ]


@pytest.mark.parametrize("name", [name for name, each in catalog.benchmarks().items() if each.checked])
def test_a_checked_benchmark_has_lm_evals_prompts(bench, copies, name):
    assert mirror.fingerprint(prompts(bench, {"benchmark": name, "mirror": copies})) == LM_EVAL_PROMPTS[name]


@pytest.mark.parametrize("name", UNCHECKED)
def test_an_unchecked_benchmark_reads_its_columns(bench, name):
    row, expected = UNCHECKED[name]
    uri = bench.rows([row])
    shots = bench.rows([row | {"question": "Who ran?"}], "shots.jsonl")
    examples = (
        {"prompt": {"fewShot": {"uri": shots}}} if name == "squad" else {"generation": {"maxTokens": 8}}
    )
    assert any(
        expected in each for each in prompts(bench, {"benchmark": name, "dataset": {"uri": uri}, **examples})
    )


def test_gpqas_right_answer_moves_about_and_its_label_follows(bench):
    wrong = {f"Incorrect Answer {n}": f"wrong {n}" for n in (1, 2, 3)}
    rows = [{"Question": f"Q{n}?", "Correct Answer": "right\n", **wrong} for n in range(40)]
    with ScriptedEndpoint(lambda request: chat(request.text.partition(". right")[0][-1:])) as server:
        outcome = bench.run(
            {"benchmark": "gpqa", "dataset": {"uri": bench.rows(rows)}},
            model={"name": "m", "endpoint": {"url": server.url}},
        )
    assert (outcome.values, len(set(outcome.column("generated_ans")))) == ({"letter_acc": 1}, 4)


def test_published_answers_score_as_published_under_overrides(bench, data):
    solutions = {
        "uri": str(data / "gsm8k/example_model_solutions.jsonl"),
        "keys": {"target": "ground_truth", "prediction": "175b_verification.solution"},
    }
    programs = {
        "uri": str(data / "humaneval/HumanEval.jsonl.gz"),
        "keys": {"prediction": "canonical_solution"},
        "limit": 10,
    }
    summary = bench.run(
        {"benchmark": "gsm8k", "dataset": solutions}, {"benchmark": "humaneval", "dataset": programs}
    ).summary
    assert summary["evaluators"]["gsm8k"]["metrics"]["math_verify"]["value"] == pytest.approx(742 / 1319)
    assert summary["evaluators"]["humaneval"]["metrics"]["pass@1"]["value"] == 1
    assert summary["provenance"]["evaluators"]["gsm8k"]["benchmark"] == "gsm8k/1"


def test_recorded_mmlu_pro_replies_give_the_known_count(bench, data):
    [file] = data.glob("mmlu-pro-outputs/*.json")
    outcome = bench.run(
        {"benchmark": "mmlu_pro", "dataset": {"uri": str(file), "keys": {"prediction": "model_outputs"}}}
    )
    assert outcome.values == {"letter_acc": 160 / 400}


def test_an_override_holds_though_it_is_a_default_and_the_spec_is_written_out_again():
    once = Evaluator.model_validate({"benchmark": "gsm8k", "generation": {"maxTokens": 512, "stop": []}})
    assert (once.label, once.generation.stop, once.prompt.few_shot.count) == ("gsm8k", [], 5)
    assert Evaluator.model_validate(once.model_dump(exclude_defaults=True)) == once


def test_released_definitions_never_change():
    first = {name: each.evaluator for name, each in catalog.benchmarks().items() if each.version == 1}
    assert [Evaluator.model_validate({"benchmark": name}).label for name in first] == list(first)
    assert (len(first), digest(first)) == (20, "18a43e74ff9c42d96bb8515d0674a282")


def test_data_is_mirrored_from_the_hub_to_s3_and_run_without_a_manifest(bench, copies, bucket, monkeypatch):
    """The hub's own client reads from its cache, which stands in for the hub."""
    cached, commit = bench.folder / "hub/datasets--openai--gsm8k", "0" * 40
    shutil.copytree(f"{copies}/openai/gsm8k", cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(cached.parent)}
    copied = subprocess.run(
        [COMMAND, "mirror", bucket, "gpqa", "gsm8k"], env=offline, capture_output=True, text=True
    )
    assert (copied.returncode, "gsm8k: 2 copied" in copied.stdout, "Not copied: gpqa" in copied.stdout) == (
        1,
        True,
        True,
    )
    monkeypatch.chdir(bench.folder)
    with ScriptedEndpoint(lambda _: chat("The answer is 18.")) as server:
        flags = ["--model=Org/Model_1", f"--endpoint={server.url}", "--limit=4", f"--mirror={bucket}"]
        outcome = command("run", "--benchmark", "gsm8k", *flags, "--json")
    assert outcome.values == {"math_verify": 0.25}
    assert outcome.summary["uri"].startswith(f"{bench.folder}/results/runs/default/model-1/")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--benchmark=gsm8k"], "needs --model"),
        (["--benchmark=gsm", "--model=m"], "did you mean gsm8k"),
        (["-f", "a.yaml", "--limit=0"], "does not go with -f"),
        (["--model=m"], "Give a manifest"),
    ],
)
def test_flags_that_do_not_go_together_are_explained(flags, said):
    assert said in command("run", *flags).refusal()


@pytest.mark.parametrize(
    ("expression", "said"),
    [("anser", "did you mean answer"), ("{{ answer }}", "without braces"), ("answer.__class__", "unsafe")],
)
def test_a_wrong_expression_is_explained(bench, expression, said):
    rows = [{"question": "q", "answer": "1", "reply": "1"}]
    assert said in bench.score("key2_qa", rows, dataset={"derive": {"target": expression}}).refusal()
