"""The verdict of a gate. Pure: the score stage supplies the figures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

from evalrun.statistics.intervals import Z95
from evalrun.statistics.paired import Difference
from evalrun_api.gate import Gate
from evalrun_api.summary import GateResult, Verdict

_FALSE_ALARMS = 0.05
_ROUNDING = 1e-12
_WORST_FIRST: tuple[Verdict, ...] = ("failed", "inconclusive", "passed")
Finding = tuple[Verdict, str]


@dataclass(frozen=True)
class Change:
    """From the baseline to this run."""

    difference: Difference
    is_lower_better: bool
    warnings: Sequence[str] = ()


def result(gate: Gate, findings: Sequence[Finding]) -> GateResult:
    verdict = min((verdict for verdict, _ in findings), key=_WORST_FIRST.index)
    blocks = verdict == "failed" or (verdict == "inconclusive" and gate.on_inconclusive == "block")
    return GateResult(
        evaluator=gate.evaluator,
        metric=gate.metric,
        group=gate.group,
        verdict=verdict,
        blocking=blocks and not gate.advisory,
        message="; ".join(message for _, message in findings),
    )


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
    verdict, message = _drop(gate, change, _FALSE_ALARMS / gates_in_all)
    return verdict, "; ".join([message, *(f"note that {warning}" for warning in change.warnings)])


def _drop(gate: Gate, change: Change, level: float) -> Finding:
    assert gate.max_drop is not None
    found = change.difference
    if found.pairs < gate.min_rows or found.value is None:
        return "inconclusive", f"{found.pairs} rows pair with the baseline's, and minRows is {gate.min_rows}"
    sign = 1 if change.is_lower_better else -1
    observed = sign * found.value + 0.0
    worst = math.inf if found.low is None or found.high is None else max(sign * found.low, sign * found.high)
    message = f"a drop of {observed:.4g} on {found.pairs} paired rows"
    if observed <= gate.max_drop + _ROUNDING:
        if not gate.strict or worst <= gate.max_drop + _ROUNDING:
            return "passed", f"{message} is within {gate.max_drop:g}"
        needed = _rows_to_decide(found, gate.max_drop - observed, Z95)
        return "inconclusive", f"{message} is within {gate.max_drop:g}, but its interval is not; {needed}"
    if found.p_value is not None and found.p_value / 2 <= level:
        return "failed", f"{message} is beyond {gate.max_drop:g} (one-sided p = {found.p_value / 2:.2g})"
    needed = _rows_to_decide(found, observed, NormalDist().inv_cdf(1 - level))
    return "inconclusive", f"{message} is beyond {gate.max_drop:g}, but may be chance; {needed}"


def _rows_to_decide(found: Difference, margin: float, z: float) -> str:
    """How many rows would put `margin` z standard errors from zero, were the rates to stay."""
    if margin <= _ROUNDING:
        return "no number of rows decides a drop right at the limit"
    by_normal = found.pairs * (z * (found.stderr or 0) / margin) ** 2
    # With few changed rows the exact test asks for more than the normal curve does.
    rows = math.ceil(max(by_normal, found.pairs * 1.5))
    return f"about {rows} rows would decide it"
