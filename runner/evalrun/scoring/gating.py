"""Gathering the figures that a run's gates are judged on."""

from functools import cache

from evalrun.arena import gates as arena_gates
from evalrun.execution import Execution
from evalrun.planning.draft import read_baseline
from evalrun.planning.plan import Plan
from evalrun.results import gates
from evalrun.results.comparison import Comparison
from evalrun.results.reading import Result
from evalrun.storage import NotFound, uris
from evalrun_api.gate import Gate
from evalrun_api.summary import GateResult, Summary


def check(execution: Execution, plan: Plan, summary: Summary) -> list[GateResult]:
    own = Result(summary=summary, found_at=summary.uri)
    tests = sum(gate.baseline is not None for gate in execution.spec.gates)

    @cache
    def comparison(uri: str, label: str) -> Comparison | None:
        # Another run may end after this one was planned, so its result is read only now.
        baseline = plan.baselines[uri] if uri in plan.baselines else read_baseline(execution, uri)
        try:
            has_it = baseline and label in baseline.summary.evaluators
            return Comparison.read(execution.storage, baseline, own, label) if baseline and has_it else None
        except NotFound:
            return None

    def against_baseline(gate: Gate, uri: str) -> gates.Finding:
        paired = comparison(uri, gate.evaluator)
        if not paired or gate.metric not in paired.metrics:
            return "inconclusive", f"the baseline {uris.shown(uri)} is missing, or has no such score"
        change = gates.Change(
            paired.difference(gate.metric, gate.group), paired.is_lower_better(gate.metric), paired.warnings()
        )
        return gates.drop(gate, change, tests)

    def findings(gate: Gate) -> list[gates.Finding]:
        evaluator = summary.evaluators[gate.evaluator]
        if evaluator.arena:
            return arena_gates.findings(gate, evaluator)
        scored = (evaluator.groups or {}).get(gate.group) if gate.group else evaluator
        if scored is None:
            return [("inconclusive", f"no row is in the group {gate.group}")]
        found = gates.bounds(gate, scored.metrics[gate.metric].value, scored.valid)
        if gate.baseline is None:
            return found
        uri = gate.baseline.location(execution.spec.output.uri, execution.run.metadata.namespace)
        return [*found, against_baseline(gate, uri)]

    return [gates.result(gate, findings(gate)) for gate in execution.spec.gates]
