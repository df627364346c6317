"""From an evaluator in a manifest to the kind of benchmark that implements it."""

from collections.abc import Callable
from dataclasses import replace

from evalrun.evaluators.builtin.data_analysis import agent
from evalrun.evaluators.builtin.metrics import refresh_own_code
from evalrun.evaluators.builtin.task import KIND as BUILTIN
from evalrun.evaluators.inspect_ai.task import KIND as INSPECT
from evalrun.evaluators.lm_eval.task import KIND as LM_EVAL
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
_NO_PART = ""
_FIELDS = {
    "rows": "dataset.limit dataset.sample clusterBy",
    "prompts": "prompt agent.protocol inspect.args inspect.config.system_message"
    " lmEval.numFewshot lmEval.applyChatTemplate lmEval.fewshotAsMultiturn",
    "generation": "generation agent.maxSteps inspect.config lmEval.genKwargs",
    "environment": "codeExecution.device",
    # They shape no figure, or choose metrics, or only say where something lies whose content is recorded.
    _NO_PART: "label benchmark definition suite overall weight maxInvalid outputColumns metrics groupBy"
    " useSemanticJudge dataset mirror prompt.fewShot.uri lmEval.includePath inspect.task arena.entrants",
}
PARTS = {field: part for part, fields in _FIELDS.items() for field in fields.split()}
"""By an evaluator's field or section. One that is not here counts as scoring."""


def kind_of(evaluator: Evaluator) -> Kind:
    found = next(each for implements, each in TASKS if implements(evaluator))
    return found if isinstance(found, Kind) else Kind(found.plan, found)


def scorer_for(task: PlannedTask) -> Scorer:
    return kind_of(task.evaluator).scorer(task)


def part_of(field: str) -> str:
    """Which part of a result's setup a field of an evaluator belongs to."""
    while field and field not in PARTS:
        field = field.rpartition(".")[0]
    return PARTS.get(field, "scoring")
