"""Tables and text for a terminal. What comes from a dataset or a model is shown, never interpreted."""

import re
import sys
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Table

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def console(file: TextIO | None = None) -> Console:
    file = file or sys.stdout
    # A pipe has no width to fit, and a wrapped URI could not be copied from it.
    return Console(
        file=file, markup=False, highlight=False, emoji=False, width=None if file.isatty() else 1000
    )


def table(*headers: str, numbers_from: int) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        made.add_column(header, justify="right" if index >= numbers_from else "left", overflow="fold")
    return made


def inert(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def number(value: float | None, sign: str = "") -> str:
    return "n/a" if value is None else f"{value:{sign}.4f}" if abs(value) < 1e5 else f"{value:{sign}.4g}"


def interval(low: float | None, high: float | None) -> str:
    return "n/a" if low is None else f"{number(low)} to {number(high)}"
