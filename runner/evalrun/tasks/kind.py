"""A kind of benchmark: how each stage gets its part of it."""

from collections.abc import Callable
from dataclasses import dataclass

from evalrun.conversations.driver import Driver, DriverInputs
from evalrun.tasks.protocol import PlannedTask, Planner, Scorer
from evalrun_api.evaluator import Evaluator


@dataclass(frozen=True)
class Kind:
    planner: Planner
    scorer: Callable[[PlannedTask], Scorer]
    driver: Callable[[PlannedTask, DriverInputs], Driver | None] = lambda *_: None
    """None unless `inputs.name` is that of its conversations. It brings the environment that they need."""
    check_local: Callable[[PlannedTask], None] = lambda task: None
    """Before a local run asks the model. Raises an EvalrunError where its driver cannot work here."""
    reads_own_files: Callable[[Evaluator], bool] = lambda evaluator: False
    """Its planner may read files that the storage never sees, so it must run for every plan."""
