"""The manual's `console` blocks are run as they stand, and must print what they show.

The commands of one page share a shell, which starts in a folder that holds a copy of examples/. A `yaml`
block whose first line is `# NAME.yaml` is saved under that name. Only stdout is compared.
"""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass

import pytest

from tests.support.needs import ROOT
from tests.support.runs import COMMAND

PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if "```console" in page.read_text()
]
TUTORIAL_FOLDER, CHECKOUT = "/tmp/quiz", "/path/to/evalrun"


@dataclass
class Step:
    command: str
    shown: str = ""


def steps_of(text):
    for language, block in re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL):
        if language == "yaml" and (named := re.match(r"# (\S+\.yaml)\n", block)):
            yield Step(f"printf %s {shlex.quote(block)} >{named[1]}")
        elif language == "console":
            for each in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                yield Step(*each.split("\n", 1))


def run_in_one_shell(steps, folder):
    """Each step's stdout and exit code, and the stderr of all. Paths are given as the manual has them."""
    places = {TUTORIAL_FOLDER: str(folder / "quiz"), CHECKOUT: str(folder / "checkout")}
    shutil.copytree(ROOT / "examples", folder / "checkout/examples")
    # The last part restores `$?` for the next step.
    script = "".join(f"{step.command}\ncode=$?; printf '\\0%s\\0' $code; (exit $code)\n" for step in steps)
    ended = subprocess.run(
        ["bash", "-c", script.replace(TUTORIAL_FOLDER, places[TUTORIAL_FOLDER])],
        cwd=places[CHECKOUT],
        # A GPU would compute in 16 bits, and could change a close answer.
        env=os.environ | {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    printed = ended.stdout
    for shown, real in places.items():
        printed = printed.replace(real, shown)
    parts = printed.split("\0")[:-1]
    return list(zip(parts[::2], map(int, parts[1::2]), strict=True)), ended.stderr


def lines(text):
    """An execution's id depends on its folder."""
    return [line.rstrip() for line in re.sub(r"/[0-9a-f]{16}/", "/ID/", text).splitlines()]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.model] * (page.stem == "tutorial"))
        for page in PAGES
    ],
)
def test_commands_print_what_the_page_shows(page, tmp_path):
    steps = list(steps_of(page.read_text()))
    results, errors = run_in_one_shell(steps, tmp_path)
    for step, following, (printed, code) in zip(steps, [*steps[1:], Step("")], results, strict=True):
        assert code == 0 or following.command == "echo $?", f"{step.command}\n{errors}"
        assert lines(printed) == lines(step.shown), f"{step.command}\n{errors}"


def test_the_tutorial_ends_at_a_gate_that_blocks():
    tutorial = ROOT / "docs/guide/tutorial.md"
    assert tutorial in PAGES
    assert Step("echo $?", "3\n") in steps_of(tutorial.read_text())
