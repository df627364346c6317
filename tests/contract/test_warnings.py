"""Every warning is in the summary. Each run of the contract checks that too, in world.py."""

import ast

import pytest

from evalrun.results import formatting
from tests.contract.kinds import KINDS
from tests.support import needs

SOURCE = needs.ROOT / "runner/evalrun"
# They speak to a person of something that is no run.
MAY_LOG = ("cli/", "integrations/", "launch/fleet/", "results/stored.py", "core/warnings.py")


def test_no_stage_warns_past_the_summary():
    found = [
        f"{name}:{node.lineno}"
        for path in SOURCE.rglob("*.py")
        if not (name := str(path.relative_to(SOURCE))).startswith(MAY_LOG)
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "warning"
    ]
    assert found == []


@pytest.mark.parametrize("kind", [kind.name for kind in KINDS if "dataset" in kind.evaluator])
def test_a_warning_about_the_data_is_in_each_summary(world):
    (folder := world.folder / "with notes").mkdir(exist_ok=True)
    (folder / "rows.jsonl").write_text(world.kind.files["rows.jsonl"])
    (folder / "notes.xyz").write_text("No rows.")
    spec = world.spec()
    spec["evaluators"][0]["dataset"] |= {"uri": folder.name, "files": "."}
    for _ in range(2):
        assert any("notes.xyz" in each for each in formatting.warnings(world.run(spec).summary))
