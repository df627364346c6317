"""Tables for a terminal. What comes from a dataset or a model is shown, never interpreted."""

import sys
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Table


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
