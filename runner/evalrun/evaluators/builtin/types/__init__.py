"""The shapes that a row can have. A new type is a file here and an entry in EVAL_TYPES."""

from evalrun.evaluators.builtin.types.arena import ARENA
from evalrun.evaluators.builtin.types.choices import MULTI_CHOICE, SINGLE_CHOICE
from evalrun.evaluators.builtin.types.code import CODE
from evalrun.evaluators.builtin.types.data_analysis import DATA_ANALYSIS
from evalrun.evaluators.builtin.types.freeform import FREEFORM
from evalrun.evaluators.builtin.types.likelihood import PREFERENCE, TEXT_SCORE
from evalrun.evaluators.builtin.types.qa import MULTI_ANSWER, QA
from evalrun.evaluators.builtin.types.tool_call import TOOL_CALL

EVAL_TYPES = {
    each.name: each
    for each in (
        TEXT_SCORE,
        QA,
        MULTI_ANSWER,
        SINGLE_CHOICE,
        MULTI_CHOICE,
        PREFERENCE,
        FREEFORM,
        CODE,
        TOOL_CALL,
        DATA_ANALYSIS,
        ARENA,
    )
}
