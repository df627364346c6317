"""key1_text_score: a text whose likelihood is measured."""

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
