"""Gates on an arena. Its groups are its models."""

from collections.abc import Mapping

import numpy as np

from evalrun.core.errors import InvalidInput
from evalrun.results import gates
from evalrun.statistics import elo
from evalrun.statistics.aggregates import Array
from evalrun_api.gate import Gate
from evalrun_api.summary import ArenaResult, EvaluatorResult

ELO, FLIP_RATE, POSITION_BIAS = "elo", "flip_rate", "position_bias"


def check(gate: Gate) -> None:
    if gate.metric not in (ELO, FLIP_RATE, POSITION_BIAS):
        problem = f"metric is {gate.metric}, but an arena has {ELO}, {FLIP_RATE} and {POSITION_BIAS}"
    elif gate.max_drop is not None:
        problem = (
            "maxDrop does not work on an arena, whose ratings compare only within one run. "
            "Make the baseline model arena.anchor, which is rated 1000, and set min"
        )
    elif (gate.metric == ELO) != bool(gate.group):
        problem = f"group must name a model for {ELO}, and be absent for {FLIP_RATE} and {POSITION_BIAS}"
    else:
        return
    raise InvalidInput(f"A gate on {gate.evaluator}: {problem}.", "InvalidSpec")


def findings(gate: Gate, result: EvaluatorResult) -> list[gates.Finding]:
    arena = result.arena
    assert arena
    assert result.ratings
    if gate.group is None:
        effect = result.metrics.get(gate.metric)
        return gates.bounds(gate, effect.value if effect else None, arena.battles)
    if gate.group not in arena.models:
        return [("inconclusive", f"no model named {gate.group} fought a battle")]
    if len(arena.groups) > 1 and not any({gate.group, arena.anchor} <= set(each) for each in arena.groups):
        return [("inconclusive", f"no battles link {gate.group} with {arena.anchor or 'all the others'}")]
    battles = arena.models[gate.group].battles
    found = gates.bounds(gate, result.ratings[gate.group].value, battles)
    if not arena.undecided:
        return found
    worst = [
        finding
        for other, upward in (("max", False), ("min", True))
        for finding in gates.bounds(
            gate.model_copy(update={other: None}), _at_worst(arena, gate.group, upward), battles
        )
    ]
    count = sum(sum(each.values()) for each in arena.undecided.values()) // 2
    return gates.despite_failures(found, worst, f"{count} battles have no verdict")


def _at_worst(arena: ArenaResult, model: str, upward: bool) -> float:
    names = list(arena.models)

    def table(of: Mapping[str, Mapping[str, float]]) -> Array:
        return np.array([[of.get(one, {}).get(other, 0) for other in names] for one in names], float)

    anchor = names.index(arena.anchor) if arena.anchor else None
    wins = table(arena.win_rates) * table(arena.games)
    return elo.at_worst(wins, table(arena.undecided), names.index(model), anchor, upward)
