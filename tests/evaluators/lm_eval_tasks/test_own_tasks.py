"""A team's own task: edits count, failures earn nothing, and the setup names what differs."""

import builtins
import gzip
import json
import logging
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.endpoint import ScriptedEndpoint, completion, error
from tests.support.runs import Workbench, served

TASK = """
task: own
dataset_path: json
dataset_kwargs: {data_files: {test: test.jsonl, train: train.jsonl}}
test_split: test
fewshot_split: train
num_fewshot: 1
description: "Answer. "
process_docs: !function utils.cleaned
doc_to_text: !function utils.prompt
doc_to_target: answer
generation_kwargs: {until: ["."], max_gen_toks: 8}
filter_list: [{name: none, filter: [{function: tidy}, {function: take_first}]}]
process_results: !function utils.score
metric_list: [{metric: acc, aggregation: average, higher_is_better: true}]
"""
UTILS = """
import json
import words
from lm_eval.api.filter import Filter
from lm_eval.api.registry import register_aggregation, register_filter, register_metric

@register_filter("tidy")
class Tidy(Filter):
    def apply(self, resps, docs):
        return [[each.strip() for each in row] for row in resps]

@register_aggregation("average")
def average(items):
    return sum(items) / len(items)

@register_metric(metric="polite", higher_is_better=True, aggregation="mean")
def polite(references, predictions):
    return float("rude" not in predictions[0])

def cleaned(dataset):
    return dataset.map(words.clean)

def prompt(doc):
    return "Q: " + doc["question"]

def same(reply, answer):
    with open("aliases.json") as file:
        return json.load(file).get(reply, reply) == answer

def score(doc, results):
    return {"acc": float(same(results[0], doc["answer"]))}
"""
PLAIN = """
task: own
dataset_path: json
dataset_kwargs: {data_files: {test: test.jsonl}}
test_split: test
doc_to_text: "Q: {{question}}"
doc_to_target: answer
generation_kwargs: {until: ["."], max_gen_toks: 8}
"""


def lines(count, answer="yes"):
    return "".join(json.dumps({"question": str(n), "answer": answer}) + "\n" for n in range(count))


def number(request):
    return int(request.text.rpartition(" ")[2])


@dataclass
class Own:
    bench: Workbench
    server: ScriptedEndpoint
    reply: object = None
    runs: int = 0

    def write(self, name, text):
        (path := self.bench.folder / "tasks" / name).parent.mkdir(exist_ok=True)
        path.write_text(text)

    def edit(self, name, old, new):
        """As a copy that keeps times does."""
        path = self.bench.folder / "tasks" / name
        before, text = path.stat(), path.read_text()
        assert old in text
        path.write_text(text.replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def run(self, task="own", folder="tasks", gates=(), **fields):
        self.runs += 1
        evaluator = {"label": "own", "lmEval": {"task": task, "includePath": folder}, **fields}
        model = served(self.server, chatTemplate=False)
        return self.bench.run(evaluator, model=model, name=f"run-{self.runs}", gates=list(gates))


@pytest.fixture
def own(bench):
    with ScriptedEndpoint(lambda request: (made.reply or (lambda _: completion("yes")))(request)) as server:
        made = Own(bench, server)
        files = {"own.yaml": TASK, "utils.py": UTILS, "test.jsonl": lines(4), "train.jsonl": lines(1)}
        files |= {
            "words.py": "def clean(doc):\n    return {'answer': doc['answer'].lower()}",
            "aliases.json": "{}",
        }
        for name, text in files.items():
            made.write(name, text)
        yield made


@pytest.mark.parametrize(
    "edit",
    [
        ("test.jsonl", "yes", "nay"),
        ("utils.py", "== answer", "!= answer"),
        ("words.py", "lower", "upper"),
        ("own.yaml", "{function: tidy}", "{function: uppercase}"),
    ],
    ids=lambda edit: edit[0],
)
def test_an_edit_counts_in_the_same_process_whatever_the_files_time(own, monkeypatch, edit):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    assert own.run().values == {"acc": 1}
    own.edit(*edit)
    assert own.run().values == {"acc": 0}


def test_a_packed_file_is_read_by_its_content(own, bench):
    own.write("own.yaml", PLAIN.replace("test.jsonl", "test.jsonl.gz"))
    for count in (2, 5):
        (bench.folder / "tasks/test.jsonl.gz").write_bytes(gzip.compress(lines(count).encode()))
        os.utime(bench.folder / "tasks/test.jsonl.gz", (1e9, 1e9))
        assert own.run().result["rows"] == count


def test_the_working_folder_is_not_the_tasks(own, bench, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    Path("test.jsonl").write_text(lines(9, "nay"))
    Path("aliases.json").write_text('{"yes": "nay"}')
    run = own.run()
    assert (run.result["rows"], run.values) == (4, {"acc": 1})

    (bench.folder / "tasks/test.jsonl").unlink()
    assert "working folder" in own.run().refusal()


def test_the_callers_process_is_left_as_it_was(own):
    import datasets
    import lm_eval.api.task
    import nltk
    from lm_eval.api import registry

    def state():
        return [
            (datasets.load_dataset, nltk.data.find, nltk.download, builtins.open, lm_eval.api.task.tqdm),
            (
                datasets.is_caching_enabled(),
                datasets.are_progress_bars_disabled(),
                datasets.config.HF_DATASETS_CACHE,
            ),
            lm_eval.utils.env.from_string,
            list(nltk.data.path),
            str(own.bench.folder / "tasks") in sys.path,
            list(sys.meta_path),
            (logging.getLogger("lm_eval").level, logging.getLogger("lm_eval").propagate),
            ["tidy" in registry.filter_registry, "polite" in registry.higher_is_better_registry],
            "words" in sys.modules,
        ]

    before = state()
    assert own.run().values == {"acc": 1}
    assert state() == before
    assert (datasets.load_dataset, nltk.download) == (datasets.load.load_dataset, nltk.downloader.download)
    assert type(datasets.load_dataset) is type(nltk.data.find) is type(state)


def setup_of(run):
    setup = run.summary["provenance"]["evaluators"]["own"]["setup"]
    setup["scoring"] |= setup.pop("metricScoring")["acc"]
    return {(part, name): value for part, named in setup.items() for name, value in named.items()}


def test_the_setup_names_what_differs_and_only_that(own, bench):
    before = setup_of(own.run())
    assert before["environment", "lm-eval"] == "0.4.13"
    assert (
        setup_of(own.run(folder=str(shutil.copytree(bench.folder / "tasks", bench.folder / "copy"))))
        == before
    )
    for *edit, differing in [
        ("utils.py", '"Q: "', '"Question: "', ("prompts", "doc_to_text")),
        ("train.jsonl", '"0"', '"7"', ("prompts", "the few-shot examples")),
        ("own.yaml", "Answer.", "Reply.", ("prompts", "description")),
        ("own.yaml", "toks: 8", "toks: 9", ("generation", "max_gen_toks")),
        ("utils.py", "== answer", "in answer", ("scoring", "process_results")),
        ("aliases.json", "{}", '{"a": "b"}', ("scoring", "the files that scoring reads")),
        ("utils.py", "strip()", "rstrip()", ("scoring", "filter_list")),
        ("utils.py", "/ len(items)", "/ 4", ("scoring", "aggregation")),
        ("own.yaml", "target: answer", "target: question", ("scoring", "doc_to_target")),
    ]:
        own.edit(*edit)
        after = setup_of(own.run())
        assert {key for key, _ in before.items() ^ after.items()} == {differing}
        before = after


def test_a_model_that_is_always_wrong_does_not_pass_because_the_scoring_changed(own):
    assert own.run().values == {"acc": 1}
    own.edit("utils.py", "== answer", "!= answer")
    own.reply = lambda _: completion("no")
    run = own.run(gates=[{"evaluator": "own", "metric": "acc", "maxDrop": 0.1, "baseline": {"run": "run-1"}}])

    [gate] = run.summary["gates"]
    assert (run.values, gate["verdict"]) == ({"acc": 1}, "inconclusive")
    assert "process_results" in gate["message"]


def test_only_an_answer_earns_and_one_that_used_the_tasks_limit_is_one(own):
    own.write("own.yaml", PLAIN + "metric_list: [{metric: !function utils.polite}, {metric: exact_match}]")
    own.edit("own.yaml", "utils.polite", "utils.polite , aggregation: mean, higher_is_better: true")
    replies = [
        completion("yes"),
        completion("yes", "length", output_tokens=8),
        completion("yes", "length", output_tokens=3),
        completion("<think>yes", "length", output_tokens=8),
        completion("yes", "content_filter"),
        completion(" "),
    ]
    own.write("test.jsonl", lines(len(replies)))
    own.reply = lambda request: replies[number(request)]
    run = own.run()

    assert run.column("eval_score") == [1, 1, 0, 0, 0, 0]
    assert run.values == pytest.approx({"polite": 2 / 6, "exact_match": 2 / 6})
    assert (run.result["truncated"], run.result["unparsed"], run.result["valid"]) == (3, 1, 6)


def test_a_failed_reply_earns_nothing_in_a_figure_of_the_whole_corpus(own):
    metrics = "[{metric: chrf}, {metric: polite, aggregation: average}]"
    own.write("own.yaml", f"{PLAIN}process_docs: !function utils.cleaned\nmetric_list: {metrics}")
    own.reply = lambda _: completion("yes", "content_filter")
    assert own.run().values == {"chrf": 0, "polite": 0}


@pytest.mark.parametrize(("failed", "score"), [(1, 1), (2, 0)])
def test_failed_replies_win_no_vote(own, failed, score):
    more = """
repeats: 3
process_docs: !function utils.cleaned
filter_list: [{name: vote, filter: [{function: majority_vote}, {function: take_first}]}]
metric_list: [{metric: polite}]
"""
    own.write("own.yaml", PLAIN.replace("toks: 8", "toks: 8, do_sample: true, temperature: 1") + more)
    own.write("test.jsonl", lines(1))
    endings = ["content_filter"] * failed + ["stop"] * (3 - failed)
    own.reply = lambda _: completion("yes", endings.pop())
    assert own.run().values == {"polite,vote": score}


def test_a_reply_on_which_a_filter_raises_earns_nothing_and_does_not_drop_out(own):
    own.edit("utils.py", "each.strip()", "each.split()[0].encode('ascii').decode()")
    own.edit("own.yaml", "aggregation: average", "aggregation: mean")
    own.reply = lambda request: completion(["yes", "é", "", "no"][number(request)])
    run = own.run()
    assert (run.column("eval_score"), run.values) == ([1, 0, 0, 0], {"acc": 1 / 4})


def test_a_reply_in_which_the_filter_finds_nothing_is_unparsed(own):
    filters = "[{name: none, filter: [{function: regex, regex_pattern: '(yes|no)'}, {function: take_first}]}]"
    own.write("own.yaml", f"{PLAIN}filter_list: {filters}")
    own.reply = lambda request: completion(["yes", "no", "hm", "eh"][number(request)])
    run = own.run()
    assert (run.values, run.result["unparsed"]) == ({"exact_match": 0.25}, 2)


def test_rows_with_one_prompt_have_their_own_draws(own):
    own.write("own.yaml", PLAIN.replace("toks: 8", "toks: 8, do_sample: true, temperature: 1"))
    own.write("test.jsonl", lines(1) * 12)
    draws = ["yes", "no"] * 6
    own.reply = lambda _: completion(draws.pop())
    assert own.run().values == {"exact_match": 0.5}


def write_group(own, second, weighted, metric="exact_match"):
    listed = f"metric_list: [{{metric: {metric}}}]\n"
    own.write("own.yaml", PLAIN + listed)
    own.write("other.yaml", second.replace("own", "other").replace("Q:", "Other:") + listed)
    figures = [{"metric": metric, "weight_by_size": weighted}]
    own.write(
        "both.yaml", json.dumps({"group": "both", "task": ["own", "other"], "aggregate_metric_list": figures})
    )


def test_a_groups_mean_does_not_gain_when_a_subtasks_rows_are_rejected(own):
    write_group(own, PLAIN.replace("test.jsonl", "hard.jsonl"), weighted=False)
    own.write("test.jsonl", lines(40))
    own.write("hard.jsonl", lines(1) + lines(9, "no"))
    first = own.run("both")
    assert first.values == {"exact_match": 0.55}

    own.write("hard.jsonl", lines(1) + lines(9, "no").replace('"question": "', '"question": "1'))
    own.reply = lambda request: error(400) if "Other: 1" in request.text else completion("yes")
    run = own.run("both", maxInvalid=0.2, gates=[{"evaluator": "own", "metric": "exact_match", "min": 0.9}])
    assert (run.values, run.code) == ({"exact_match": None}, 3)


@pytest.mark.parametrize(
    ("weighted", "metric"), [(True, "exact_match"), (False, "exact_match"), (False, "chrf")]
)
def test_asking_the_same_questions_twice_makes_no_interval_narrower(own, weighted, metric):
    write_group(own, PLAIN + "process_docs: !function noting.noted\n", weighted, metric)
    own.write("noting.py", "def noted(dataset):\n    return dataset.map(lambda doc: {'note': 1})")
    own.write("test.jsonl", lines(60))
    own.reply = lambda request: completion(["yes", "no"][number(request) % 2])
    once, twice = (own.run(task).result["metrics"][metric] for task in ("own", "both"))

    assert twice["value"] == once["value"]
    assert twice["stderr"] == pytest.approx(once["stderr"], rel=0.1)


def test_a_thinking_model_has_room_to_think_and_only_its_answer_is_scored(own, bench):
    own.write("own.yaml", PLAIN)
    (template := bench.folder / "chat.jinja").write_text("{{ messages[0].content }} <think>")

    def reply(request):
        has_room = request.body["max_tokens"] > 100
        return completion("no</think>yes") if has_room else completion("no", "length", output_tokens=8)

    own.reply = reply
    evaluator = {"lmEval": {"task": "own", "includePath": "tasks"}}
    run = bench.run(evaluator, model=served(own.server, chatTemplateUri=str(template)))
    assert run.values == {"exact_match": 1}


def test_lm_evals_warnings_reach_the_summary(own):
    own.write("own.yaml", PLAIN.replace('until: ["."], ', ""))
    assert any("No `until`" in each for each in own.run().result["warnings"])


def test_a_gate_on_a_figure_of_the_whole_corpus_pairs_rows_by_their_content(own):
    own.write("own.yaml", PLAIN + "metric_list: [{metric: chrf}]")
    own.write("test.jsonl", lines(41, "yes indeed"))
    own.reply = lambda _: completion("yes indeed")
    assert own.run().values == {"chrf": 100}

    own.edit("own.yaml", "Q:", "Question:")
    own.write("test.jsonl", "".join(reversed(lines(40, "yes indeed").splitlines(keepends=True))))
    own.reply = lambda request: completion("yes indeed" if number(request) % 2 else "no")
    run = own.run(gates=[{"evaluator": "own", "metric": "chrf", "maxDrop": 1, "baseline": {"run": "run-1"}}])

    [gate] = run.summary["gates"]
    assert gate["verdict"] == "failed"
    assert f"a drop of {100 - run.values['chrf']:.4g} on 40 paired rows" in gate["message"]
