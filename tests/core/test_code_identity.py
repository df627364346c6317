import importlib
import os
import subprocess
import sys
import threading
from functools import partial
from itertools import count

import pytest

from evalrun.core import code_identity

SCORING = '''
import functools, re, threading
from dataclasses import dataclass
from pathlib import Path
import helpers

WORDS, PATTERN, LOCK = {"a", "b", "c", "d"}, re.compile("x+"), threading.Lock()
HERE = Path(__file__).parent
UNUSED = 1

@dataclass
class Rule:
    least: int
    SCALE = 10

    @property
    def limit(self):
        return self.least * self.SCALE

@functools.cache
def cleaned(text):
    return cleaned(text[1:]) if text[0] == " " else text.lower()

def made(rule):
    def score(answer, extra=3, *, more=4):
        """Scores."""
        from late import bonus
        with LOCK:
            known = [each in WORDS for each in (HERE / "words.txt").read_text().split()]
        return len(cleaned(answer)) < rule.limit and PATTERN.match(answer) and helpers.half(bonus(known))
    return score

score = made(Rule(2))
'''
FILES = {
    "scoring.py": SCORING,
    "helpers.py": "def half(x):\n    return x / 2\n\ndef other():\n    return 7\n",
    "late.py": "def bonus(x):\n    return sum(x) + 5\n",
    "words.txt": "a b",
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    numbers = count()

    def forget():
        for name in ("scoring", "helpers", "late"):
            sys.modules.pop(name, None)

    def load(old="", new=""):
        assert any(old in text for text in FILES.values())
        (folder := tmp_path / str(next(numbers))).mkdir()
        for name, text in FILES.items():
            (folder / name).write_text(text.replace(old, new))
        monkeypatch.syspath_prepend(folder)
        forget()
        return importlib.import_module("scoring")

    yield load
    forget()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("< rule", "<= rule"),
        ('"d"}', '"e"}'),
        ("x+", "x*"),
        ("SCALE = 10", "SCALE = 11"),
        ("least * self", "least + self"),
        ("lower()", "upper()"),
        ("extra=3", "extra=2"),
        ("more=4", "more=2"),
        ("Rule(2)", "Rule(3)"),
        ("x / 2", "x / 3"),
        ("+ 5", "+ 6"),
    ],
)
def test_an_edit_of_anything_that_it_uses_shows(load, old, new):
    assert code_identity.of(load().score) != code_identity.of(load(old, new).score)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import helpers\n", "import helpers\n\n# A comment.\n\n"),
        ('"""Scores."""', '"""Other words."""  # and a comment'),
        ("half(bonus(known))", "half(\n    bonus(known),\n)"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("return 7", "return 8"),
    ],
)
def test_the_folder_comments_layout_and_unused_code_do_not_show(load, old, new):
    assert code_identity.of(load().score) == code_identity.of(load(old, new).score)


def test_it_is_equal_in_another_process(load):
    module = load()
    program = "import scoring; from evalrun.core import code_identity; print(code_identity.of(scoring.score))"
    other = subprocess.check_output([sys.executable, "-c", program], cwd=module.HERE, text=True)
    assert other.strip() == code_identity.of(module.score)


def test_it_is_of_the_loaded_code_and_not_of_a_file_that_was_edited_since(load):
    edited = code_identity.of(load("< rule", "<= rule").score)
    module = load()
    (module.HERE / "scoring.py").write_text(SCORING.replace("< rule", "<= rule"))
    assert code_identity.of(module.score) != edited


def test_code_without_a_file_bound_objects_and_arguments_are_told_apart():
    class Bot:
        def __init__(self, city):
            self.city, self.lock = city, threading.Lock()

        def answer(self):
            return self.city

    def values():
        plain = [eval("lambda x: x + 1"), eval("lambda x: x + 2"), lambda: "a", lambda: "b"]
        return [*plain, Bot("Paris").answer, Bot("Rome").answer, partial(max, 1), partial(max, 2), os.getcwd]

    first, second = ([code_identity.of(each) for each in values()] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(first)
    assert code_identity.of(Bot("Paris"), ignoring=(Bot,)) == code_identity.of(Bot("Rome"), ignoring=(Bot,))


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        (
            "import pydantic\nclass S(pydantic.BaseModel):\n    a: int = 1\ndef f(): return S().a",
            "= 1",
            "= 2",
        ),
        ("D = {'a': 0, 'b': 0}\ndef f(): return next(iter(D))", "'a': 0, 'b'", "'b': 0, 'a'"),
        ("def f():\n    'Say yes.'\n    return f.__doc__", "yes", "no"),
        (
            "import contextvars\nV = contextvars.ContextVar('v', default=1)\ndef f(): return V.get()",
            "=1",
            "=2",
        ),
        ("AB = 1\ndef f(): return globals()['A' + str('B')]", "= 1", "= 2"),
        ("class A: pass\nclass B(A): x = 1\ndef f(): return A.__subclasses__()[0].x", "= 1", "= 2"),
    ],
)
def test_values_that_code_reaches_indirectly_show(source, old, new):
    def fingerprint(text):
        exec(text, scope := {"__name__": "typed_in"})
        return code_identity.of(scope["f"])

    assert fingerprint(source) == fingerprint(source) != fingerprint(source.replace(old, new))


def test_what_code_does_to_its_own_state_is_no_edit():
    calls, settings = [], {"city": "Paris"}

    def answer():
        calls.append(settings["city"])

    with code_identity.running(answer) as before:
        answer()
    assert code_identity.of(answer) == before
    settings["city"] = "Rome"
    assert code_identity.of(answer) != before


def test_the_files_that_it_names_are_found(load):
    module = load()
    assert code_identity.files(module.score) == [module.HERE / "words.txt"]
