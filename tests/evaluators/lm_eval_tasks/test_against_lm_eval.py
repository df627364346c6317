"""A slice of `make bench BENCH=lm-eval-families`: every figure and every row's response equal lm-eval's."""

import json
import shutil
from pathlib import Path

import pytest

from evalrun.evaluators.lm_eval import loader
from tests.support import lm_eval_peer, models

pytestmark = pytest.mark.model
WINDOW = 160


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its tokenizer adds BOS, which is where lm-eval's rules and ours differ most."""
    from tokenizers import Tokenizer, processors

    folder = models.tiny(tmp_path_factory.mktemp("model"), max_position_embeddings=WINDOW)
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.post_processor = processors.TemplateProcessing("<|im_start|> $A", None, [("<|im_start|>", 1)])
    tokenizer.save(f"{folder}/tokenizer.json")
    settings = Path(folder, "tokenizer_config.json")
    settings.write_text(
        json.dumps(json.loads(settings.read_text()) | {"tokenizer_class": "PreTrainedTokenizerFast"})
    )
    assert models_tokens(folder, "a")[0] == 1
    return folder


def models_tokens(folder, text):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder).encode(text)


@pytest.mark.parametrize(
    ("tasks", "chat", "shots", "limit"),
    [([*lm_eval_peer.OWN, "wikitext"], False, None, 7), (["arc_easy", "writing"], True, 2, 3)],
    ids=["plain", "chat"],
)
def test_figures_and_responses_are_lm_evals(bench, places, model, monkeypatch, tasks, chat, shots, limit):
    import lm_eval

    task = {"includePath": places.tasks, "numFewshot": shots}
    shared = {"mirror": places.mirror, "dataset": {"limit": limit}} | (
        {"prompt": {"system": "Be brief."}} if chat else {}
    )
    evaluators = [{"lmEval": task | {"task": name}, **shared} for name in tasks]
    ours = bench.run(*evaluators, model={"name": model} | ({"chatTemplate": True} if chat else {}))

    monkeypatch.chdir(places.hub)
    theirs = lm_eval.simple_evaluate(
        model="hf",
        model_args={"pretrained": model, "dtype": "float32"},
        device="cpu",
        tasks=tasks,
        task_manager=loader.manager(Path(places.tasks), {}),
        limit=limit,
        num_fewshot=shots,
        apply_chat_template=chat,
        system_instruction="Be brief." if chat else None,
        bootstrap_iters=0,
    )

    figures = lm_eval_peer.our_figures(ours.summary)
    assert lm_eval_peer.disagreements(figures, lm_eval_peer.their_figures(theirs["results"])) == {}
    samples = [
        row | {"task": row.get("eval_group", label)} for label in tasks for row in ours.samples_of(label)
    ]
    for name, logged in theirs["samples"].items():
        assert lm_eval_peer.differing_rows([row for row in samples if row["task"] == name], logged) == []
    cut = sum("prompt_cut" in row["eval_flags"] for row in samples)
    assert 0 < cut < len(samples)
    assert cut == sum(each["notes"].get("prompt_cut", 0) for each in ours.summary["evaluators"].values())
    assert ours.summary["provenance"]["model"]["promptForm"] == ("chat" if chat else "plain")
    assert ("was not applied" in ours.out) != chat


@pytest.mark.parametrize(
    ("settings", "task_settings"),
    [
        ({"repetition_penalty": 3.0, "do_sample": True, "temperature": 0.7, "max_new_tokens": 15}, {}),
        # With one token to draw from, a sample can be compared.
        ({"top_k": 1}, {"do_sample": True, "temperature": 2.0}),
    ],
    ids=["greedy", "sampled"],
)
def test_a_models_generation_config_applies_as_in_lm_eval(
    bench, places, model, monkeypatch, settings, task_settings
):
    import lm_eval

    def our_samples(folder, given):
        task = {"task": "lengths", "includePath": places.tasks, "genKwargs": given}
        evaluator = {"lmEval": task, "mirror": places.mirror, "dataset": {"limit": 3}}
        return bench.run(evaluator, model={"name": str(folder)}).samples

    tuned = shutil.copytree(model, bench.folder / "tuned")
    (tuned / "generation_config.json").write_text(json.dumps(settings))
    ours, without = our_samples(tuned, task_settings), our_samples(model, task_settings)

    monkeypatch.chdir(places.hub)
    theirs = lm_eval.simple_evaluate(
        model="hf",
        model_args={"pretrained": str(tuned), "dtype": "float32"},
        device="cpu",
        tasks=["lengths"],
        task_manager=loader.manager(Path(places.tasks), {}),
        limit=3,
        gen_kwargs=task_settings or None,
        bootstrap_iters=0,
    )["samples"]["lengths"]

    assert lm_eval_peer.differing_rows(ours, theirs) == []
    assert lm_eval_peer.differing_rows(without, theirs) != []
