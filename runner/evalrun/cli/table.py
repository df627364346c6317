"""`evalrun table`."""

import json
import logging

from evalrun.cli import display
from evalrun.core.errors import InvalidInput
from evalrun.launch import result_names
from evalrun.results import formatting, matrix, stored
from evalrun.results.matrix import Cell, Matrix
from evalrun.storage import Storage

log = logging.getLogger(__name__)
_SETUPS = "Scores with different [numbers] in a column had different rows or prompts, generation or scoring."


def main(folder: str, names: list[str], metric: list[str], as_json: bool) -> int:
    results = result_names.results(Storage(), folder)
    wanted = {each.found_at for name in names for each in stored.named(results, name)}
    summaries = [each.summary for each in results if not names or each.found_at in wanted]
    if partial := sum(each.stopped_early for each in summaries):
        log.warning("%d results that a gate stopped early are left out.", partial)
    found = matrix.of([each for each in summaries if not each.stopped_early], metric)
    if not found.metrics:
        raise InvalidInput("No result there has a whole score. For an arena's ratings, use `evalrun export`.")
    if unknown := [name for name in metric if name not in found.metrics.values()]:
        log.warning("No column shows the metric %s.", ", ".join(unknown))
    if as_json:
        print(_json(found))
    else:
        _print(found)
    return 0


def _json(found: Matrix) -> str:
    models = {
        model: {
            label: {
                "metric": found.metrics[label],
                **dict(c.estimate),
                "setup": c.setup,
                "summary": c.summary,
            }
            for label, c in cells.items()
        }
        for model, cells in found.rows.items()
    }
    return json.dumps({"models": models}, indent=2)


def _print(found: Matrix) -> None:
    """Columns that a terminal cannot hold go on in another table."""
    mixed = {label for cells in found.rows.values() for label, cell in cells.items() if cell.setup > 1}
    columns = [
        [f"{label}\n{metric}", *(_text(cells.get(label), label in mixed) for cells in found.rows.values())]
        for label, metric in found.metrics.items()
    ]
    console, models = display.console(), ["Model", *found.rows]
    pages: list[list[list[str]]] = [[models]]
    for column in columns:
        if len(pages[-1]) > 1 and sum(map(_width, [*pages[-1], column])) > console.width:
            pages.append([models])
        pages[-1].append(column)
    for page in pages:
        head, *rows = zip(*([formatting.inert(text) for text in column] for column in page), strict=True)
        table = display.table(*head, numbers_from=1)
        for row in rows:
            table.add_row(*row)
        console.print(table)
        console.print()
    console.print(" ".join(["In parentheses: 95% intervals.", *([_SETUPS] if mixed else [])]))


def _text(cell: Cell | None, shows_setup: bool) -> str:
    if cell is None:
        return "-"
    figures = cell.estimate
    interval = "" if figures.value is None else f" ({formatting.interval(figures.low, figures.high)})"
    return formatting.number(figures.value) + interval + (f" [{cell.setup}]" if shows_setup else "")


def _width(column: list[str]) -> int:
    return max(len(line) for text in column for line in text.split("\n")) + 3
