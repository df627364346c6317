"""What each release stored and accepted, kept under releases/. Those files never change: add a folder."""

import csv
import json
import re
import shutil
import urllib.request
from pathlib import Path

import pytest

import evalrun
from evalrun.results import reader, sinks
from evalrun.storage import Storage
from evalrun_api.execution import execution_id
from evalrun_operator.fleet.reconcile import FleetObserved, decide
from evalrun_operator.fleet.resource import Fleet
from evalrun_operator.run import reconcile
from evalrun_operator.run.observed import Observed
from evalrun_operator.run.resource import Run
from tests.support import reconciling
from tests.support.runs import command
from tests.support.viewer import viewer

RELEASES = sorted(Path(__file__).with_name("releases").iterdir())
SUMMARIES = sorted(Path(__file__).parent.rglob("summary.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))
    # The upgrade step for keeping the verdicts of a judge behind an endpoint.
    for manifest in Path.cwd().glob("*.yaml"):
        manifest.write_text(manifest.read_text().replace("judge: {", "judge: {reuse: always, "))
    return Path.cwd()


def latest(release, run):
    return json.loads((release / f"store/runs/default/{run}/latest.json").read_text())


def test_its_commands_end_as_they_did(release):
    for line in (release / "commands.txt").read_text().splitlines():
        code, *words = line.split()
        assert command(*words).code == int(code), line


def test_its_responses_and_verdicts_are_reused_and_score_the_same(release):
    """No server is there, so anything that is asked again fails."""
    before, after = latest(release, "asked"), command("run", "-f", "asked.yaml", "--json").summary
    assert (after["requests"]["computed"], after["judgeRequests"]["computed"]) == (0, 0)
    for label, result in before["evaluators"].items():
        assert after["evaluators"][label]["metrics"].keys() == result["metrics"].keys()
        for name, stored in result["metrics"].items():
            # Three right of four: the exact interval. 0.1.0 gave Wilson's, which is too narrow there.
            exact = {"low": pytest.approx(0.1941, abs=1e-4), "high": pytest.approx(0.9937, abs=1e-4)}
            assert after["evaluators"][label]["metrics"][name] == stored | exact
    assert [gate["verdict"] for gate in after["gates"]] == ["passed", "failed"]


def test_its_results_and_votes_open(release):
    stored = "store/runs/default/asked/latest.json"
    assert evalrun.scores(stored)["value"].tolist() == [0.75, 0.75]
    assert command("export", stored, "-o", "rows.csv").code == 0
    with open("rows.csv", encoding="utf-8-sig") as file:
        assert [row["eval_score"] for row in csv.DictReader(file)] == ["1.0", "1.0", "1.0", "0.0"]
    with viewer("store") as url:
        link = re.search(r'href="(/arena\?[^"]+)', urllib.request.urlopen(f"{url}/arenas").read().decode())[1]
        assert b"human 2" in urllib.request.urlopen(url + link.replace("&amp;", "&")).read()


def without_additions(written, stored):
    if isinstance(stored, dict):
        return {name: without_additions(written[name], part) for name, part in stored.items()}
    if isinstance(stored, list):
        return [without_additions(*pair) for pair in zip(written, stored, strict=True)]
    return written


@pytest.mark.parametrize("file", SUMMARIES, ids=lambda file: file.parents[1].name)
def test_a_stored_summary_is_written_back_without_loss(file):
    stored, summary = json.loads(file.read_text()), reader.load(Storage(), str(file)).summary
    assert without_additions(json.loads(sinks.as_json(summary)), stored) == stored


def test_its_finished_resources_are_left_as_they_are(release):
    fleet, *runs = json.loads((release / "resources.json").read_text())
    for run in map(Run, runs):
        decision = reconcile.decide(run, Observed(), reconciling.RUNNER, reconciling.START)
        assert (decision.status, decision.create) == (run.status, None)
        assert execution_id(run.uid, run.spec) == run.status.execution_id
    decision = decide(
        Fleet(fleet),
        FleetObserved({run["metadata"]["name"]: Run(run) for run in runs}, Observed()),
        reconciling.RUNNER,
        reconciling.START,
    )
    assert (decision.status, decision.write_runs, decision.delete_runs) == (Fleet(fleet).status, [], [])
