"""lm-eval's built-in names, from a table that scripts/lm_eval_tasks.py generates.

lm-eval itself reads 14,000 YAML files at every start to learn the same.
"""

import difflib
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from evalrun.core import extras
from evalrun.core.errors import InvalidInput

VERSION = "0.4.13"
"""The release that the table describes, and whose internals this package calls."""
TABLE = Path(__file__).with_name("built_in.tsv")


class Listed(NamedTuple):
    name: str
    kind: str
    """task, group or tag."""
    file: str
    """Below lm_eval/tasks, with * for the name. A tag has none."""
    tags: str
    """Of a task, with commas between."""
    problem: str
    """Why it cannot run with the extra lm-eval alone. Empty if it loads."""


@cache
def built_in() -> dict[str, Listed]:
    _, *lines = TABLE.read_text("utf-8").splitlines()
    return {each.name: each for each in (Listed(*line.split("\t")) for line in lines)}


def nearest(name: str, known: Iterable[str]) -> list[str]:
    by_lowercase = {each.lower(): each for each in known}
    return [by_lowercase[each] for each in difflib.get_close_matches(name.lower(), by_lowercase, n=5)]


def require_release(wanted: str = VERSION) -> None:
    extras.require("lm-eval", ("lm_eval",), "lmEval")
    if (found := version("lm_eval")) != wanted:
        message = f"lmEval needs lm-eval {wanted}, and this is {found}. Run `pip install lm-eval=={wanted}`."
        raise InvalidInput(message, "MissingExtra")
