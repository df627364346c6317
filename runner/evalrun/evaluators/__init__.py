"""From an evaluator in a manifest to the task that implements it."""

from collections.abc import Callable, Sequence

from evalrun.evaluators.builtin.metrics import BUILT_IN, custom
from evalrun.evaluators.builtin.task import EvalTypeTask
from evalrun.evaluators.inspect_ai.task import InspectTask
from evalrun.evaluators.lm_eval.task import LmEvalTask
from evalrun.tasks.protocol import Task
from evalrun_api.evaluator import Evaluator

TASKS: list[tuple[Callable[[Evaluator], bool], Callable[..., Task]]] = [
    (lambda evaluator: evaluator.lm_eval is not None, LmEvalTask),
    (lambda evaluator: evaluator.inspect is not None, InspectTask),
    (lambda evaluator: True, EvalTypeTask),
]
"""The first whose test holds implements an evaluator."""


def task_for(evaluator: Evaluator, metric_names: Sequence[str] = (), state: str = "") -> Task:
    task = next(task for implements, task in TASKS if implements(evaluator))(evaluator, metric_names)
    task.state = state
    return task


def refresh_own_code(evaluator: Evaluator) -> list[str]:
    """Has the metrics whose files changed imported anew. Returns the version of each."""
    return [custom.refresh(name) for name in evaluator.metrics if name not in BUILT_IN]
