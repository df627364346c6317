"""The verdict of a gate. Pure: the score stage supplies the figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from evalrun.statistics import power
from evalrun.statistics.paired import Difference
from evalrun_api.gate import Gate
from evalrun_api.summary import ComparedBaseline, GateResult, Verdict

FALSE_ALARMS = 0.05
_ROUNDING = 1e-12
SLACK = 0.05
"""On a sample, a gate seldom passes a drop that is this part of the metric's range beyond its maxDrop."""
Outcome = Verdict | Literal["unsound"]
"""The last is inconclusive, and blocks whatever onInconclusive says: it could hide any failure."""
_WORST_FIRST: tuple[Outcome, ...] = ("failed", "unsound", "inconclusive", "passed")
Finding = tuple[Outcome, str]
NO_WORST: Finding = "failed", "the score could be anything, since the metric states no `bounds`"


@dataclass(frozen=True)
class Change:
    """From the baseline to this run."""

    difference: Difference
    is_lower_better: bool
    warnings: Sequence[str] = ()
    scored: tuple[int, int] = (0, 0)
    """The rows that the baseline and this run had to pair."""
    slack: float | None = None
    """For a sample of the rows or of the replies: how far beyond maxDrop the drop's interval may reach."""


def result(gate: Gate, findings: Sequence[Finding], baseline: ComparedBaseline | None = None) -> GateResult:
    outcome, _ = _worst(findings)
    blocks = gate.on_inconclusive == "block" if outcome == "inconclusive" else outcome != "passed"
    return GateResult(
        evaluator=gate.evaluator,
        metric=gate.metric,
        group=gate.group,
        verdict="inconclusive" if outcome == "unsound" else outcome,
        blocking=blocks and not gate.advisory,
        message="; ".join([*(message for _, message in findings), *_introduced(baseline)]),
        baseline=baseline,
    )


def _worst(findings: Sequence[Finding]) -> Finding:
    return min(findings, key=lambda finding: _WORST_FIRST.index(finding[0]))


def despite_failures(found: Sequence[Finding], at_worst: Sequence[Finding], failures: str) -> list[Finding]:
    """A gate lets through only what it would also let through with the failed rows at their worst."""
    (actual, _), (worst, message) = _worst(found), _worst(at_worst)
    if _WORST_FIRST.index(worst) >= _WORST_FIRST.index(actual):
        return list(found)
    doubt = f"but {failures}, and with them at their worst {message}; a new run asks failed requests again"
    return [*found, ("unsound" if worst == "failed" else worst, doubt)]


def _introduced(baseline: ComparedBaseline | None) -> list[str]:
    """A missing baseline is named by its finding."""
    if baseline is None or baseline.execution_id is None:
        return []
    figures = [baseline.model, None if baseline.value is None else f"score {baseline.value:.6g}"]
    return [f"baseline: {', '.join(filter(None, [*figures, baseline.uri]))}"]


def bounds(gate: Gate, value: float | None, rows: int) -> list[Finding]:
    if gate.min is None and gate.max is None:
        return []
    if value is None:
        return [("inconclusive", "there is no score")]
    if rows < gate.min_rows:
        return [("inconclusive", f"only {rows} rows were scored, and minRows is {gate.min_rows}")]
    findings: list[Finding] = []
    if gate.min is not None:
        holds = value >= gate.min - _ROUNDING
        findings.append(
            ("passed" if holds else "failed", f"{value:.6g} {'≥' if holds else '<'} {gate.min:g}")
        )
    if gate.max is not None:
        holds = value <= gate.max + _ROUNDING
        findings.append(
            ("passed" if holds else "failed", f"{value:.6g} {'≤' if holds else '>'} {gate.max:g}")
        )
    return findings


def drop(gate: Gate, change: Change, gates_in_all: int) -> Finding:
    verdict, message = _drop(gate, change, FALSE_ALARMS / gates_in_all)
    return verdict, "; ".join([message, *(f"note that {warning}" for warning in change.warnings)])


def _drop(gate: Gate, change: Change, level: float) -> Finding:
    assert gate.max_drop is not None
    found = change.difference
    if found.pairs < gate.min_rows:
        return "inconclusive", f"{found.pairs} rows pair with the baseline's, and minRows is {gate.min_rows}"
    if found.value is None:
        return "inconclusive", "the paired rows have no score"
    sign = 1 if change.is_lower_better else -1
    observed = sign * found.value + 0.0
    is_within = observed <= gate.max_drop + _ROUNDING
    message = f"a drop of {observed:.4g} on {found.pairs} paired rows"
    message += f" is {'within' if is_within else 'beyond'} {gate.max_drop:g}"
    if not is_within and found.p_value is not None and found.p_value / 2 <= level:
        return "failed", f"{message} (one-sided p = {found.p_value / 2:.2g})"
    if found.pairs < gate.min_paired_share * max(change.scored) - _ROUNDING:
        return "inconclusive", (
            f"only {found.pairs} rows pair, of the baseline's {change.scored[0]} and this run's "
            f"{change.scored[1]}; use the same rows, or lower minPairedShare ({gate.min_paired_share:g})"
        )
    slack = 0.0 if gate.strict else change.slack
    if is_within and slack is None:
        return "passed", message
    if found.low is None or found.high is None or found.stderr is None:
        return "inconclusive", f"{message}, but has no interval: {found.obstacle}"
    worst = max(sign * found.low, sign * found.high)
    if is_within and slack is not None and worst <= gate.max_drop + slack + _ROUNDING:
        return "passed", message
    rule = power.GateRule(gate.max_drop, slack, level)
    rows = power.rows_to_decide(rule, found.pairs, observed, found.stderr, worst - observed)
    needed = f"about {rows} rows would decide it" if rows else "no number of rows is likely to decide it"
    if not is_within:
        return "inconclusive", f"{message}, but may be chance; {needed}"
    why = "" if gate.strict else f", and on a sample it must end by {gate.max_drop + (slack or 0):.4g}"
    return "inconclusive", f"{message}, but its interval reaches {worst:.4g}{why}; {needed}"
