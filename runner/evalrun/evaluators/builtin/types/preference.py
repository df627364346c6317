"""key3_q_a_rejected: a question with a better and a rejected answer."""

from evalrun.evaluators.builtin.types.base import EvalType

PREFERENCE = EvalType(
    name="key3_q_a_rejected",
    keys=("better", "rejected"),
    read=lambda cells: {key: cells.text(key, f"empty_{key}") for key in ("better", "rejected")},
    default_metric=lambda evaluator, keys: "pairwise_ll_winrate",
    answer=lambda keys: keys["better"],
)
