"""Figures and findings as people read them, in a terminal, a page or a pull request."""

import re
from collections.abc import Sequence

from evalrun_api.gate import Gate
from evalrun_api.summary import EvaluatorResult, GateResult, Summary

_NAMES_SHOWN = 8
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def inert(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def number(value: float | None, sign: str = "") -> str:
    return "n/a" if value is None else f"{value:{sign}.4f}" if abs(value) < 1e5 else f"{value:{sign}.4g}"


def p_value(value: float | None) -> str:
    """A small one keeps its digits. Below the floats' range it is 0, which no p-value is."""
    if value is None or value >= 0.001:
        return number(value)
    return f"{value:.1e}" if value > 1e-300 else "< 1e-300"


def interval(low: float | None, high: float | None) -> str:
    return "n/a" if low is None else f"{number(low)} to {number(high)}"


def doubts(result: EvaluatorResult) -> str:
    """The rows that are something other than right or wrong."""
    counts = {"truncated": result.truncated, "filtered": result.filtered, "unparsed": result.unparsed}
    counts |= result.notes
    counts |= {f"invalid ({code})": count for code, count in result.errors.items()}
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count)


def warnings(summary: Summary) -> list[str]:
    """The run's own, then each evaluator's."""
    labelled = (f"{label}: {text}" for label, each in summary.evaluators.items() for text in each.warnings)
    return [*summary.warnings, *labelled]


def subject(gate: Gate | GateResult) -> str:
    return " ".join(filter(None, [gate.evaluator, gate.group, gate.metric]))


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
