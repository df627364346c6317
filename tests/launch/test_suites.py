"""Suites: their files, the overall score, and its gates."""

import json
import shutil
from pathlib import Path

import pytest

import evalrun
from evalrun.evaluators.lm_eval import index, settings
from evalrun.launch import local, manifest, suites
from evalrun.plan.execution import Execution
from evalrun.results import ci_formats, digest
from evalrun.storage import Storage
from evalrun_api.execution import execution_id
from evalrun_api.spec import EvalRun, EvalRunSpec
from tests.support import mirror, needs
from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.runs import command, run_stages_here, served

GATE = {"evaluator": "core", "metric": "overall"}


@pytest.fixture(autouse=True)
def _infer_here(monkeypatch):
    run_stages_here(monkeypatch)


def marked(right, rows, **columns):
    return [
        {"question": f"{columns} {n}", "target": "1", "reply": "1" if n < right else "2", **columns}
        for n in range(rows)
    ]


def write_suite(bench, gpqa=60, rows=100, name="core.yaml", **changes):
    """The worked examples in the Open LLM Leaderboard's manual: GPQA gives 46.67, and MuSR 35."""
    musr = marked(70, 100, task="murder") + marked(8, 20, task="objects") + marked(30, 50, task="teams")
    chances = {"murder": 1 / 2, "objects": 1 / 5, "teams": 1 / 3}
    shared = {"metrics": ["exact_match"]}
    evaluators = [
        bench.evaluator("key2_qa", marked(gpqa, rows), "gpqa", overall={"chance": 0.25}, weight=3, **shared),
        bench.evaluator("key2_qa", musr, "musr", overall={"groups": chances}, groupBy="task", **shared),
    ]
    evaluators[0] |= changes
    (bench.folder / name).write_text(json.dumps({"evaluators": evaluators}))
    return {"suite": name}


def run_of(*evaluators, **spec):
    head = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalRun", "metadata": {"name": "a"}}
    spec = {"model": {"name": "m"}, "evaluators": list(evaluators), "output": {"uri": "out"}} | spec
    return EvalRun.model_validate(head | {"spec": spec})


def test_the_overall_score_is_the_leaderboards_and_is_shown_everywhere(bench):
    gates = [GATE | {"min": 0.43}, {"evaluator": "musr", "metric": "exact_match", "min": 0.6}]
    path = bench.manifest(write_suite(bench), gates=gates)
    summary = evalrun.run(path)

    core, expected = summary.suites["core"], (3 * 0.4667 + 0.35) / 4
    assert [part.score.value for part in core.parts.values()] == pytest.approx([0.4667, 0.35], abs=1e-4)
    assert core.overall.low < core.overall.value == pytest.approx(expected, abs=1e-4)
    # Wilson's interval for 60 of 100 is 0.5020 to 0.6906.
    gpqa = core.parts["gpqa"].score
    assert (gpqa.low, gpqa.high) == pytest.approx([0.2520 / 0.75, 0.4406 / 0.75], abs=1e-4)
    assert [gate.verdict for gate in summary.gates] == ["passed", "passed"]
    first = digest.of(summary).scores[0]
    assert (first.evaluator, first.metric, first.high) == ("core", "overall", core.overall.high)
    assert evalrun.scores(summary)[["evaluator", "metric", "rows"]].values[0].tolist() == [
        "core",
        "overall",
        270,
    ]
    shown = [ci_formats.markdown(summary), command("run", "-f", path).out]
    for text in [*shown, Path(summary.uri).with_name("report.html").read_text()]:
        assert "0.4375" in text


def test_a_score_below_chance_counts_as_zero_and_a_label_renames_the_parts(bench):
    found = bench.run(write_suite(bench, gpqa=10) | {"label": "v2"}).summary["suites"]["v2"]
    assert list(found["parts"]) == ["v2.gpqa", "v2.musr"]
    assert found["overall"]["value"] == pytest.approx(0.35 / 4)


def test_a_gate_and_compare_pair_the_rows_of_every_part(bench):
    before = bench.run(write_suite(bench), name="before").summary["uri"]
    gates = [GATE | {"maxDrop": 0.01, "baseline": {"uri": before}}]

    def gated(**settings):
        run = bench.run(write_suite(bench, **settings), gates=gates)
        return run.summary["gates"][0], run.summary["uri"]

    gate, after = gated(gpqa=35)
    assert (gate["verdict"], gate["baseline"]["value"]) == ("failed", pytest.approx(0.4375))
    assert "a drop of 0.25 on 270 paired rows" in gate["message"]
    compared = json.loads(command("compare", before, after, "--json").out)["suites"]["core"]
    assert compared["low"] < compared["difference"] == pytest.approx(-0.25)
    assert compared["high"] < 0
    assert gated(gpqa=60)[0]["verdict"] == "passed"
    assert gated(gpqa=58)[0]["verdict"] == "inconclusive"
    assert "too few rows pair in gpqa" in gated(rows=20)[0]["message"]
    assert "the baseline has no score for other exact_match" in gated(label="other")[0]["message"]


def test_a_group_without_rows_leaves_no_overall_score_and_blocks(bench):
    run = bench.run(write_suite(bench) | {"dataset": {"limit": 100}}, gates=[GATE | {"min": 0}])
    assert (run.code, run.summary["suites"]["core"]["overall"]["value"]) == (3, None)
    assert "musr objects exact_match" in run.summary["warnings"][0]


@pytest.mark.parametrize(
    ("changes", "spec", "said"),
    [
        ({"overall": {"metrics": ["acc"]}}, {}, "names acc, but it has exact_match"),
        ({"overall": {"groups": {"a": 0.5}}}, {}, "needs groupBy"),
        ({"overall": {"chanse": 0.5}}, {}, "core.yaml is not valid:\n  evaluators[0].overall.chanse"),
        ({"label": "core"}, {}, "label of a suite and of an evaluator"),
        ({"suite": "pretraining"}, {}, "names another suite"),
        ({}, {"gates": [GATE | {"metric": "acc", "min": 0}]}, "metric: overall"),
        ({}, {"gates": [GATE | {"evaluator": "cor", "min": 0}]}, "gates[].evaluator"),
    ],
)
def test_a_suite_that_cannot_be_scored_is_refused_before_it_runs(bench, changes, spec, said):
    assert said in bench.validate(write_suite(bench, **changes), **spec).refusal()


@pytest.mark.parametrize(
    ("entry", "content", "said"),
    [
        ({"suite": "open-llm2"}, b"", "Did you mean open-llm-2?"),
        ({"suite": "pretraining", "metrics": ["acc"]}, b"", "metrics does not work with suite"),
        ({"benchmark": "gsm9k"}, b"", "did you mean gsm8k?"),
        ({"suite": "absent.yaml"}, b"", "absent.yaml"),
        ({"suite": "s.yaml"}, b"evaluators: [", "line 1 is not valid YAML"),
        ({"suite": "s.yaml"}, b"", "must hold `evaluators:`"),
        ({"suite": "s.yaml"}, b"name: a\nevaluators: [{benchmark: mmlu}]", "unknown field name"),
        ({"suite": "s.yaml"}, b"title: caf\xe9", "as UTF-8"),
        ({"suite": "s.yaml"}, "- benchmark: mmlv\r\n".encode("utf-16"), "did you mean mmlu"),
    ],
)
def test_a_wrong_name_or_file_is_explained(bench, entry, content, said):
    (bench.folder / "s.yaml").write_bytes(content)
    assert said in bench.validate(entry, model={"name": "m"}).refusal()


def test_a_setting_at_its_default_still_replaces_the_suites_after_any_dump():
    greedy = run_of({"suite": "reasoning", "generation": {"temperature": 0}, "dataset": {"limit": 3}})
    for dumped in (greedy.spec.model_dump(), greedy.spec.model_dump(exclude_defaults=True)):
        run = greedy.model_copy(update={"spec": EvalRunSpec.model_validate(dumped)})
        members = {each.label: each for each in suites.expanded(run).spec.evaluators}
        assert {(each.generation.temperature, each.dataset.limit) for each in members.values()} == {(0, 3)}
        assert (members["aime"].generation.samples, members["ifeval"].lm_eval.gen_kwargs["do_sample"]) == (
            16,
            False,
        )
    sampled = run_of({"suite": "reasoning", "dataset": {"limit": 3}})
    assert execution_id("uid", greedy.spec) != execution_id("uid", sampled.spec)


def test_the_built_in_suites_name_only_what_exists():
    known = index.built_in()
    members = suites.expanded(run_of(*({"suite": name} for name in suites.built_in()))).spec.evaluators
    named = {name for e in members if e.lm_eval for name in (e.lm_eval.task, *e.overall.groups)}
    assert [name for name in named if known[name].problem] == []
    for evaluator in filter(lambda each: each.lm_eval, members):
        settings.check(evaluator)
    assert {name for name in known if name.startswith(("leaderboard_bbh_", "leaderboard_musr_"))} <= named


def test_pods_keep_to_the_file_that_prepare_read_and_paths_start_at_its_folder(bucket):
    storage, uri = Storage(), f"{bucket}/suites/core.yaml"
    storage.write(uri, b"- {label: a, evalType: key2_qa, dataset: {uri: ../data/a.jsonl}}")
    run = run_of({"suite": uri}, output={"uri": f"{bucket}/out"})
    first = suites.pinned(Execution(run, "one")).spec
    storage.write(uri, b"- {benchmark: mmlu}")

    assert first.evaluators[0].dataset.uri == f"{bucket}/data/a.jsonl"
    assert suites.pinned(Execution(run, "one")).spec == first
    assert suites.pinned(Execution(run, "two")).spec.evaluators[0].label == "mmlu"


def test_a_suite_runs_without_a_manifest_on_real_rows(bench, data, monkeypatch):
    monkeypatch.chdir(bench.folder)
    mirror.build(data, bench.folder / "copies")
    own = [each for each in suites.built_in()["reasoning"]["evaluators"] if each.get("benchmark")]
    (bench.folder / "cards.yaml").write_text(json.dumps([own[1], own[3]]))
    with ScriptedEndpoint(lambda request: chat("The answer is (A).")) as server:
        flags = ["--model", "m", "--endpoint", served(server)["endpoint"]["url"], "--mirror", "copies"]
        summary = command("run", "--suite", "cards.yaml", "--limit", 2, *flags, "--json").summary

    assert list(summary["suites"]["cards"]["parts"]) == ["math500", "mmlu_pro"]
    assert [(each.body["temperature"], each.body["top_p"]) for each in server.requests] == [(0.6, 0.95)] * 4
    assert sum(each.text.endswith("within \\boxed{}.") for each in server.requests) == 2


@pytest.mark.model
def test_the_example_runs(bench):
    examples = shutil.copytree(needs.ROOT / "examples", bench.folder / "examples")
    summary = local.run(manifest.load(examples / "suite.yaml"), lambda _: lambda _: None)
    assert (summary.gates[0].verdict, summary.suites["house"].parts["passages"].weight) == ("passed", 0)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            ["GPQA", "diamond"],
            ["--benchmark gpqa", "--lm-eval gpqa_diamond_zeroshot", "inspect_evals/gpqa_diamond"],
        ),
        (["MMLU-Pro"], ["--benchmark mmlu_pro", "--lm-eval mmlu_pro group", "more for --lm-eval"]),
        (["leaderboard"], ["--suite open-llm-2"]),
        (["hellaswog"], ["nearest names: hellaswag"]),
        ([], ["Cobbe et al.", "Suites: open-llm-2"]),
    ],
)
def test_benchmarks_searches_every_source(words, expected):
    printed = " ".join(command("benchmarks", *words).out.split())
    assert [text for text in expected if text not in printed] == []
