"""After any one edit, reuse never changes the result, and a gate compares like with like.

Each field is tried on one kind, and each file on its own kind.
`make contract` also tries the fields that belong to no one kind on all of them.
"""

import functools
import os
from typing import get_args

import pytest

import evalrun
from evalrun_api.evaluator import EvalTypeName
from tests.contract import fields
from tests.contract.kinds import BY_NAME, KINDS

_ON_EVERY_KIND = ("model.name", "evaluators.dataset.limit")
_IS_WHOLE = bool(os.environ.get("EVALRUN_WHOLE_CONTRACT"))
FIELD_CASES = [
    (kind.name, path)
    for kind in KINDS
    for path in fields.FIELDS
    if path not in fields.REFUSED
    and (
        (_IS_WHOLE and fields.home_of(path) == fields.USUAL_KIND)
        or path in _ON_EVERY_KIND
        or fields.home_of(path) == kind.name
    )
]


@functools.cache
def first_result(world):
    return world.run(world.spec())


def check(world, before, spec, is_scoring=False, is_of_the_model=False):
    fresh = world.run(spec, is_fresh=True)
    is_gated = world.kind.name != "arena"  # its gates compare two of its own models
    gates = [world.gate(fresh, maxDrop=0, baseline={"uri": before.summary.uri})] if is_gated else []
    again = world.run(spec | {"gates": gates})
    assert again.figures == fresh.figures
    if not is_gated:
        return

    [found], old, new = again.summary.gates, before.scores(), again.scores()
    has_changed = any(old[row] != new[row] for row in old.keys() & new.keys())
    if is_scoring:
        assert has_changed, "the edit shows nothing"
    if is_scoring or (has_changed and before.replies() == again.replies() != {}):
        assert (found.verdict, "differ" in found.message) == ("inconclusive", True), found.message
    elif has_changed and not is_of_the_model:
        assert "differ" in found.message, found.message


def test_every_eval_type_has_a_kind():
    harnesses = {"lm_eval", "inspect"} & BY_NAME.keys()
    assert {kind.evaluator.get("evalType") for kind in KINDS} | harnesses >= set(get_args(EvalTypeName))


def test_the_lists_name_only_fields_that_exist():
    assert (fields.EDITS.keys() | fields.REFUSED.keys()) - fields.FIELDS.keys() == set()


@pytest.mark.parametrize("kind", BY_NAME)
def test_no_edit_asks_nothing_and_passes(world):
    before = first_result(world)
    is_gated = world.kind.name != "arena"
    gates = [world.gate(before, maxDrop=0, baseline={"uri": before.summary.uri})] * is_gated
    again = world.run(world.spec() | {"gates": gates})
    assert again.figures == before.figures
    assert len(set(before.scores().values())) > 1, "the model must be right on some rows only"
    assert again.summary.requests.computed == 0
    assert [(each.verdict, "differ" in each.message) for each in again.summary.gates] == [
        ("passed", False)
    ] * is_gated


@pytest.mark.parametrize(("kind", "name"), [(kind.name, name) for kind in KINDS for name in kind.edits])
def test_an_edit_of_a_file(world, name):
    before, edit = first_result(world), world.kind.edits[name]
    with world.edited(edit):
        check(world, before, world.spec(), edit.is_scoring, edit.file in ("seed.txt", "state.txt"))


@pytest.mark.parametrize(("kind", "path"), FIELD_CASES)
def test_an_edit_of_a_field(world, path):
    before = first_result(world)
    is_model = path.startswith(("model.", "evaluators.dataset.predictions"))
    try:
        check(world, before, fields.edited(world.spec(), path, world), is_of_the_model=is_model)
    except evalrun.InvalidInput:
        if fields.home_of(path) == world.kind.name:
            raise
        pytest.skip("this kind refuses the field")
