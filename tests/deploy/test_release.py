"""What is shipped: the package outside the checkout, the locks, the workflow and the manual's manifests."""

import json
import os
import re
import subprocess
import sys

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ruamel.yaml import YAML

from evalrun.launch import manifest
from evalrun_api.evaluator import Evaluator
from scripts.lock import IMAGES
from tests.support import models, needs
from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.needs import ROOT
from tests.support.runs import served

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md")), ROOT / "e2e/README.md"]


def call(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_a_wheel_and_a_git_url_each_install_a_working_program(bench):
    programs, python = bench.folder / "venv/bin", sys.executable
    pip = [python, "-m", "pip", "--python", programs / "python", "install", "--quiet", "--no-compile"]
    call(python, "-m", "venv", "--without-pip", programs.parent, check=True)
    call(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", bench.folder, ROOT, check=True)
    [wheel] = bench.folder.glob("*.whl")
    task = bench.evaluator("key2_qa", [{"question": "2 + 2?", "target": "4"}])
    model = {"name": models.download(needs.BASE_MODEL)}
    for source in ([wheel], ["--force-reinstall", "--no-deps", f"git+file://{ROOT}"]):
        installed = call(*pip, *source)
        assert installed.returncode == 0, installed.stderr
        with ScriptedEndpoint(lambda _: chat("4")) as server:
            ran = call(
                programs / "evalrun",
                "run",
                "--json",
                "-f",
                bench.manifest(task, model=served(server)),
                cwd="/",
            )
        assert json.loads(ran.stdout)["evaluators"]["task"]["metrics"]["math_verify"]["value"] == 1, (
            ran.stderr
        )
        assert "gsm8k" in call(programs / "evalrun", "benchmarks").stdout
        assert list(programs.parent.glob("lib/*/site-packages/evalrun_viewer/static/vote.js"))
        lacking = call(programs / "evalrun", "run", "-f", bench.manifest(task, model=model))
        origin = re.escape(f"{wheel}[torch]" if source == [wheel] else f"evalrun[torch] @ git+file://{ROOT}@")
        assert (lacking.returncode, bool(re.search(f"pip install '{origin}", lacking.stderr))) == (2, True), (
            lacking.stderr
        )


@pytest.mark.parametrize("image", IMAGES)
def test_a_lock_satisfies_the_package(image):
    locked = dict(line.split("==") for line in (ROOT / f"locks/{image}.txt").read_text().splitlines()[1:])
    for wanted in map(Requirement, IMAGES[image]):
        assert locked[canonicalize_name(wanted.name)] in wanted.specifier, "run make locks"


def test_the_workflows_pass_actionlint():
    linted = call(needs.tool("minio/bin/actionlint", "tools"), *ROOT.glob(".github/workflows/*"))
    assert (linted.returncode, linted.stdout) == (0, "")


def test_on_github_only_the_tests_on_public_data_may_skip(monkeypatch):
    job = YAML(typ="safe").load(ROOT / ".github/workflows/test.yaml")["jobs"]["test"]
    assert job["steps"][-1] == {"run": "make test test-slow"}
    monkeypatch.setenv("CI", "true")
    for name in ("EVALRUN_TEST_DATA", *job["env"]):
        monkeypatch.delenv(name, raising=False)

    def ending(need):
        with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
            need()
        return raised.type

    assert ending(needs.data_folder) is pytest.fail.Exception
    for name, value in job["env"].items():
        monkeypatch.setenv(name, value)
    assert ending(needs.data_folder) is pytest.skip.Exception
    assert ending(lambda: needs.tool("absent", "tools")) is pytest.fail.Exception


def blocks():
    for page in PAGES:
        for number, text in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL), 1):
            if not text.startswith(("# values.yaml", "# core.yaml")):
                yield pytest.param(text, id=f"{page.stem}-{number}")


@pytest.mark.parametrize("text", list(blocks()))
def test_a_manifest_in_the_manual_is_valid(text):
    """A part of one is put where its first field belongs."""
    part = YAML(typ="safe").load(text)
    part = {"evaluators": part} if isinstance(part, list) else part
    evaluator = {"label": "task", "evalType": "key2_qa", "dataset": {"uri": "rows.jsonl"}}
    if "kind" not in part:
        if part.keys() <= {field.alias for field in Evaluator.model_fields.values()}:
            part = {"evaluators": [evaluator | part]}
        part = part.get("spec", part)
        labels = dict.fromkeys(gate["evaluator"] for gate in part.get("gates", [])) or ["task"]
        spec = {
            "model": {"name": "m"},
            "evaluators": [evaluator | {"label": label} for label in labels],
            "output": {"uri": "out"},
        }
        is_fleet = part.keys() & {"template", "models", "checkpoints", "schedule"}
        body = (
            {"kind": "EvalFleet", "spec": {"template": spec} | part}
            if is_fleet
            else {"kind": "EvalRun", "spec": spec | part}
        )
        part = {"apiVersion": "evalrun.dev/v1alpha1", "metadata": {"name": "part"}} | body
    assert manifest.validated("The manual", part).kind == part["kind"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert os.path.exists(target), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
