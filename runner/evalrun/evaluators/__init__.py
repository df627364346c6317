"""From an evaluator in a manifest to the kind of benchmark that implements it."""

from collections.abc import Callable
from dataclasses import replace

from evalrun.evaluators.builtin.data_analysis import agent
from evalrun.evaluators.builtin.metrics import refresh_own_code
from evalrun.evaluators.builtin.task import KIND as BUILTIN
from evalrun.evaluators.inspect_ai.task import KIND as INSPECT
from evalrun.evaluators.lm_eval.task import KIND as LM_EVAL
from evalrun.evaluators.setup_parts import part_of
from evalrun.tasks.kind import Kind
from evalrun.tasks.protocol import PlannedTask, Scorer, Task
from evalrun_api.evaluator import Evaluator

__all__ = ["TASKS", "kind_of", "part_of", "refresh_own_code", "scorer_for"]

_DATA_ANALYSIS = replace(BUILTIN, driver=agent.driver, check_local=agent.check_local)
TASKS: list[tuple[Callable[[Evaluator], bool], Kind | type[Task]]] = [
    (lambda evaluator: evaluator.lm_eval is not None, LM_EVAL),
    (lambda evaluator: evaluator.inspect is not None, INSPECT),
    (lambda evaluator: evaluator.runs_episodes, _DATA_ANALYSIS),
    (lambda evaluator: True, BUILTIN),
]
"""The first whose test holds implements an evaluator."""


def kind_of(evaluator: Evaluator) -> Kind:
    found = next(each for implements, each in TASKS if implements(evaluator))
    return found if isinstance(found, Kind) else Kind(found.plan, found)


def scorer_for(task: PlannedTask) -> Scorer:
    return kind_of(task.evaluator).scorer(task)
