"""key2_qa and key2_q_ma: a question with one right answer, or with several."""

from evalrun.core.errors import InvalidRow
from evalrun.evaluators.builtin.types.base import QUESTION_BLOCK, Cells, EvalType, Keys, texts

_TEMPLATE = (
    "{% if is_conversation and is_chat and not context %}{{ question }}"
    "{% else %}" + QUESTION_BLOCK + "Answer:{% endif %}"
)


def _read_targets(cells: Cells) -> Keys:
    if not (targets := texts(cells.need("targets"))):
        raise InvalidRow("empty_references", "targets holds no answer")
    return {"targets": targets}


QA = EvalType(
    name="key2_qa",
    keys=("target",),
    read=lambda cells: {"target": cells.text("target", "empty_reference")},
    default_metric=lambda evaluator, keys: (
        "semantic_judge" if evaluator.use_semantic_judge else "math_verify"
    ),
    template=_TEMPLATE,
    answer=lambda keys: keys["target"],
)
MULTI_ANSWER = EvalType(
    name="key2_q_ma",
    keys=("targets",),
    read=_read_targets,
    default_metric=lambda evaluator, keys: "any_math_verify",
    template=_TEMPLATE,
    answer=lambda keys: keys["targets"][0],
)
