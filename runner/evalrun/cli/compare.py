"""`evalrun compare`."""

import dataclasses
import json
import logging
import sys
from typing import Any

from evalrun.cli import display
from evalrun.core.errors import InvalidInput
from evalrun.launch import result_names
from evalrun.results import formatting, overall, stored
from evalrun.results.comparison import Comparison
from evalrun.results.reader import Result
from evalrun.statistics.paired import Difference
from evalrun.storage import Storage, uris
from evalrun_api import suite
from evalrun_api.summary import Summary

log = logging.getLogger(__name__)
_FLIPS_SHOWN = 20
_NOT_FOR_ARENAS = "ratings compare only within one arena; put the models of both results into one"


def main(first: str, second: str, as_json: bool, folder: str | None = None) -> int:
    storage = Storage()
    before, after = _results(storage, folder, first, second)
    labels = [label for label in after.summary.evaluators if label in before.summary.evaluators]
    arenas = [
        label for label in labels if any(each.summary.evaluators[label].arena for each in (before, after))
    ]
    if arenas and arenas == labels:
        raise InvalidInput(f"{arenas[0]}: {_NOT_FOR_ARENAS}.")
    labels = [label for label in labels if label not in arenas]
    comparisons = {label: Comparison.read(storage, before, after, label) for label in labels}
    differences = {
        label: {m: each.difference(m) for m in each.metrics} for label, each in comparisons.items()
    }
    if not any(difference.pairs for each in differences.values() for difference in each.values()):
        raise InvalidInput("The results share no scored row: their evaluators, metrics or datasets differ.")
    suites = _suites(before.summary, after.summary, comparisons)
    warnings = [f"{label}: {warning}" for label, each in comparisons.items() for warning in each.warnings()]
    warnings += [
        f"{label}: {metric} has no interval: {found.obstacle}"
        for label, each in differences.items()
        for metric, found in each.items()
        if found.obstacle and not any(found.obstacle in text for text in comparisons[label].obstacles())
    ]
    alone = sorted(before.summary.evaluators.keys() ^ after.summary.evaluators.keys())
    warnings += [f"{label}: only one result has this evaluator" for label in alone]
    unmatched = [label for label in after.summary.suites or () if label not in suites]
    warnings += [f"{label}: the results do not both have all of this suite's scores" for label in unmatched]
    warnings += [f"{label}: {_NOT_FOR_ARENAS}" for label in arenas]
    for warning in warnings:
        log.warning("%s", warning)
    if as_json:
        evaluators = {label: {m: _fields(d) for m, d in each.items()} for label, each in differences.items()}
        flipped = {
            label: [dataclasses.asdict(flip) for flip in each.flips()] for label, each in comparisons.items()
        }
        overalls = {"suites": {label: _fields(each) for label, each in suites.items()}} if suites else {}
        fields = {"evaluators": evaluators, **overalls, "flipped": flipped, "warnings": warnings}
        print(json.dumps(fields, indent=2))
    else:
        _print_table({label: {suite.METRIC: each} for label, each in suites.items()} | differences)
        _print_flips(comparisons)
    return 0


def _results(storage: Storage, folder: str | None, *names: str) -> list[Result]:
    if folder is None:
        return [stored.one(result_names.results(storage, name), None) for name in names]
    results = result_names.results(storage, folder)
    chosen = [stored.one(results, name) for name in names]
    for side, each in zip("AB", chosen, strict=True):
        print(formatting.inert(f"{side}: {uris.shown(each.found_at)}"), file=sys.stderr)
    return chosen


def _suites(before: Summary, after: Summary, comparisons: dict[str, Comparison]) -> dict[str, Difference]:
    """Both are weighed as the second is."""
    by_label = {label: overall.terms(after, each.parts) for label, each in (after.suites or {}).items()}
    return {
        label: overall.difference(terms, comparisons.__getitem__)
        for label, terms in by_label.items()
        if not overall.lacking(before, terms) and not overall.lacking(after, terms)
    }


def _fields(found: Difference) -> dict[str, Any]:
    return {
        "difference": found.value,
        "low": found.low,
        "high": found.high,
        "pValue": found.p_value,
        "pairs": found.pairs,
    }


def _print_table(differences: dict[str, dict[str, Difference]]) -> None:
    table = display.table("Evaluator", "Metric", "B - A", "95% interval", "p", "Pairs", numbers_from=2)
    for label, by_metric in differences.items():
        for metric, found in by_metric.items():
            figures = formatting.number(found.value, "+"), formatting.interval(found.low, found.high)
            table.add_row(label, metric, *figures, formatting.p_value(found.p_value), str(found.pairs))
    display.console().print(table)


def _print_flips(comparisons: dict[str, Comparison]) -> None:
    for label, comparison in comparisons.items():
        if flips := comparison.flips():
            print(f"\n{label}: {len(flips)} rows flipped (lines of B's samples.jsonl; --json lists all)")
            for flip in flips[:_FLIPS_SHOWN]:
                print(
                    f"  line {flip.line}: {formatting.number(flip.before)} -> {formatting.number(flip.after)}"
                )
