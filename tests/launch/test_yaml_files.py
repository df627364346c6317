import pytest

from evalrun.core import yaml_files
from evalrun.core.errors import InvalidInput
from tests.support.runs import command


def nested(levels, merged=False):
    form = "{{<<: [{}]}}" if merged else "[{}]"
    lines = [f"l{n}: &l{n} " + form.format(", ".join([f"*l{n - 1}"] * 9)) for n in range(1, levels)]
    return "\n".join(["l0: &l0 {a: text}", *lines]) + "\n"


@pytest.mark.parametrize(
    "text", [nested(12), nested(12, merged=True), f"a: &a {'x' * 9999}\nb: [{'*a, ' * 999}]"]
)
def test_aliases_that_grow_without_bound_are_refused(text):
    with pytest.raises(InvalidInput, match="The file grows by over 2 MiB"):
        yaml_files.documents(text, "The file")


def test_an_alias_within_itself_is_refused():
    with pytest.raises(InvalidInput, match="not valid YAML"):
        yaml_files.documents("a: &a [*a]", "The file")


def test_ordinary_aliases_are_filled_in():
    [found] = yaml_files.documents("a: &a {x: 1}\nb: {<<: *a, y: 2}\nc: *a\n---\n", "The file")
    assert found == {"a": {"x": 1}, "b": {"x": 1, "y": 2}, "c": {"x": 1}}


def test_a_manifest_and_a_suite_are_both_measured(bench):
    (path := bench.folder / "grown.yaml").write_text(nested(12))
    assert "aliases" in command("validate", "-f", path).refusal()
    assert "aliases" in bench.validate({"suite": "./grown.yaml"}, model={"name": "m"}).refusal()
