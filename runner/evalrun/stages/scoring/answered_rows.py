"""Joining the plan's rows with the model's responses."""

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import cast

from evalrun.answers import replies
from evalrun.core.errors import InvalidRow
from evalrun.core.requests import PROMPT_CUT, Episode, Generated, Likelihood, Response
from evalrun.plan import format as plans
from evalrun.plan.execution import Execution
from evalrun.plan.format import Plan
from evalrun.stages.scoring.ledger import Ledger
from evalrun.tasks.prompts import endings
from evalrun.tasks.protocol import AnsweredRow
from evalrun.tasks.rows.row import Ending, Row
from evalrun_api.evaluator import Evaluator


def model_ledger(execution: Execution, plan: Plan) -> Ledger:
    keys = {line["key"] for line in plans.read_lines(execution, plan, plans.REQUESTS_FILE)}
    ledger = Ledger(execution, plan, "model", keys)
    ledger.note_use(keys)
    return ledger


def gather(execution: Execution, plan: Plan, evaluator: Evaluator, ledger: Ledger) -> Iterator[AnsweredRow]:
    rows = plans.read_rows(execution, plan, evaluator.label)
    return (answered_row(row, evaluator, ledger.response) for row in rows)


def answered_row(row: Row, evaluator: Evaluator, response: Callable[[str], Response]) -> AnsweredRow:
    answered = AnsweredRow(row)
    ended: Iterable[Ending] = row.recorded_endings or repeat("stop")
    generated = list(map(Generated, row.recorded or [], ended))
    try:
        responses = {name: [response(key) for key in keys] for name, keys in row.requests.items()}
        for name, group in responses.items():
            answered.is_prompt_cut |= any(PROMPT_CUT in each.changes for each in group)
            if isinstance(group[0], Generated):
                generated += cast("list[Generated]", group)
            else:
                answered.likelihoods[name] = cast("list[Likelihood]", group)
        answered.episodes = [each for each in generated if isinstance(each, Episode)]
        calls = [each.tool_calls for each in generated]
        answered.tool_calls = calls if any(calls) else []
        answered.replies = [
            replies.read(
                endings.ended(each, row),
                row.thinking_open,
                evaluator.answer_pattern,
                evaluator.grade_truncated,
            )
            for each in generated
        ]
    except InvalidRow as cause:
        row.refuse(cause)
    return answered
