"""A kind of benchmark: how each stage gets its part of it."""

from collections.abc import Callable
from dataclasses import dataclass

from evalrun.conversations.driver import Driver
from evalrun.models.pinning import PinnedModel
from evalrun.tasks.protocol import PlannedTask, Planner, Scorer
from evalrun_api.evaluator import Evaluator
from evalrun_api.model import Judge


@dataclass(frozen=True)
class Kind:
    planner: Planner
    scorer: Callable[[PlannedTask], Scorer]
    driver: Callable[[PlannedTask, str, PinnedModel, Judge | None], Driver | None] = lambda *_: None
    """For its conversations, if they have this name. It brings the environment that they need."""
    check_local: Callable[[PlannedTask], None] = lambda task: None
    """Before a local run asks the model. Raises an EvalrunError where its driver cannot work here."""
    reads_own_files: Callable[[Evaluator], bool] = lambda evaluator: False
    """Its planner may read files that the storage never sees, so it must run for every plan."""
