"""The types that only likelihoods score: a text, and a question with a better and a rejected answer."""

from evalrun.evaluators.builtin.types.base import CONTEXT_BLOCK, EvalType
from evalrun.tasks.rows.row import EMPTY_TEXT

# Corpora are full of blank lines. They are counted, and never fail a run.
TEXT_SCORE = EvalType(
    name="key1_text_score",
    keys=("text",),
    read=lambda cells: {"text": cells.text("text", EMPTY_TEXT)},
    default_metric=lambda evaluator, keys: "ppl",
    template=CONTEXT_BLOCK + "{{ text }}",
    has_question=False,
)

PREFERENCE = EvalType(
    name="key3_q_a_rejected",
    keys=("better", "rejected"),
    read=lambda cells: {key: cells.text(key, f"empty_{key}") for key in ("better", "rejected")},
    default_metric=lambda evaluator, keys: "pairwise_ll_winrate",
    answer=lambda keys: keys["better"],
)
