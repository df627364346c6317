"""What drop a gate's rows can detect, in words for `evalrun validate`."""

from collections.abc import Iterable

from evalrun.results import gates
from evalrun.statistics import power
from evalrun.tasks.protocol import MetricInfo
from evalrun.tasks.rows.row import Row
from evalrun_api.gate import Gate

_DISAGREEMENTS = (0.05, 0.2)


def describe(gate: Gate, metric: MetricInfo, rows: Iterable[Row], gates_in_all: int, is_sample: bool) -> str:
    """A cluster counts as one row, as if all its rows flipped together."""
    assert gate.max_drop is not None
    clusters = [
        row.cluster for row in rows if not row.error and gate.group in (None, row.group, *row.breakdowns)
    ]
    count, unit = (len(set(clusters)), "clusters") if any(clusters) else (len(clusters), "rows")
    if not count:
        return "no row is there to pair, so it will be inconclusive."
    if len(clusters) < gate.min_rows:
        return f"{len(clusters)} rows are fewer than minRows, so it will be inconclusive."
    if metric.aggregate.is_likelihood:
        return (
            f"what {count} {unit} can detect depends on how evenly their likelihoods change. "
            "`evalrun compare` on two earlier results shows the width of the interval."
        )
    lines = [f"{count} {unit}. For scores of 0 or 1, four times in five:"]
    for share in _DISAGREEMENTS:
        drop = power.detectable_drop(count, share, gate.max_drop, gates.FALSE_ALARMS / gates_in_all)
        line = f"  if {share:.0%} of the {unit} flip by chance, "
        line += f"a drop of {drop:.2g} fails the gate" if drop else "no drop is large enough to fail the gate"
        needed = power.strict_allowance(count, share) - (0 if gate.strict else gates.SLACK)
        if (gate.strict or is_sample) and needed > gate.max_drop:
            line += f"; equal models need a maxDrop of {min(needed, 1):.2g} to pass, not {gate.max_drop:g}"
        lines.append(line)
    return "\n".join(lines)
