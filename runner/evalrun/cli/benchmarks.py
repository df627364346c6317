"""`evalrun benchmarks`."""

from evalrun.cli import display
from evalrun_api import catalog


def main() -> int:
    table = display.table(
        "Name", "Benchmark", "Same as lm-eval's", "Licence", "Credit", "Source", numbers_from=9
    )
    for name, each in catalog.benchmarks().items():
        repository = "/".join(each.sources[0].removeprefix(catalog.HUB).split("/")[:2])
        title = f"{each.title} (version {each.version})"
        table.add_row(name, title, each.checked or "unchecked", each.licence, each.credit, repository)
    display.console().print(table)
    return 0
