"""Which verdicts an execution needs, and which of them are there.

An unreadable verdict is stored like any response, and is followed by a different request that asks
again. So prepare, judge and score all find the same state in the store, and a rerun asks nothing.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import cast

from evalrun import metrics, replies, verdicts
from evalrun.engines.stopping import opens_thinking
from evalrun.errors import InvalidRow
from evalrun.execution import Execution
from evalrun.metrics.base import Case, Evidence, Grader
from evalrun.planning.plan import Plan
from evalrun.prompts import conversation
from evalrun.requests import Generated, GenerationRequest, Response
from evalrun.scoring import evidence as evidences
from evalrun.scoring.ledger import Ledger
from evalrun.store.encoding import key_of
from evalrun.verdicts import Verdict
from evalrun_api.evaluator import Evaluator
from evalrun_api.model import Generation

# The requests for one verdict by key, in the order in which they are tried.
Attempts = dict[str, GenerationRequest]


def next_request(attempts: Attempts, known: Mapping[str, Response]) -> tuple[str, GenerationRequest] | None:
    for key, request in attempts.items():
        if key not in known:
            return key, request
        if _read(request, known[key]):
            break
    return None


def _read(request: GenerationRequest, response: Response) -> Verdict | None:
    reply = replies.read(
        cast(Generated, response), isinstance(request.prompt, str) and opens_thinking(request.prompt)
    )
    is_pass = verdicts.parse(reply.answer)
    return (
        None if is_pass is None else Verdict(is_pass, "\n".join(filter(None, [reply.thinking, reply.answer])))
    )


class Judging:
    def __init__(self, execution: Execution, plan: Plan, model_ledger: Ledger) -> None:
        self._execution, self._plan = execution, plan
        self._graders = {each.label: _judge_graders(each, plan) for each in execution.spec.evaluators}
        self.wanted = [
            attempts
            for evaluator in execution.spec.evaluators
            if self._graders[evaluator.label]
            for evidence in evidences.gather(execution, plan, evaluator, model_ledger)
            for grader in self._graders[evaluator.label]
            for attempts in self._attempts(evidence, evaluator, grader)
            if attempts
        ]
        self.ledger = Ledger(execution, plan, "judge", {key for attempts in self.wanted for key in attempts})

    @cached_property
    def known(self) -> dict[str, Response]:
        return {key: stored.response for key, stored in self.ledger.stored.items()}

    def pending(self) -> dict[str, GenerationRequest]:
        return dict(filter(None, (next_request(attempts, self.known) for attempts in self.wanted)))

    def attach(self, evidence: Evidence, evaluator: Evaluator) -> Evidence:
        for grader in self._graders[evaluator.label]:
            try:
                evidence.verdicts[grader.name] = [
                    self._verdict(attempts) if attempts else None
                    for attempts in self._attempts(evidence, evaluator, grader)
                ]
            except InvalidRow as cause:
                code = f"{grader.name}_{'failed' if cause.code == 'unreadable' else 'unavailable'}"
                evidence.row.refuse(InvalidRow(code, cause.message))
        return evidence

    def _verdict(self, attempts: Attempts) -> Verdict:
        for key, request in attempts.items():
            response = self.ledger.response(key)
            if verdict := _read(request, response):
                return verdict
        assert isinstance(response, Generated)
        advice = (
            "; it was cut off, so raise judge.generation.maxTokens" if response.finish == "length" else ""
        )
        message = (
            f"the judge gave no readable verdict in {len(attempts)} tries, lastly {response.text!r:.200}"
        )
        raise InvalidRow("unreadable", message + advice)

    def _attempts(self, evidence: Evidence, evaluator: Evaluator, grader: Grader) -> Iterator[Attempts]:
        """For each reply. One without an answer scores zero, and the judge is not asked."""
        judge = self._execution.spec.judge
        assert judge
        assert grader.judge_task
        for reply in [] if evidence.row.error else evidence.replies:
            task = grader.judge_task(Case(evidence.row, evaluator, reply.answer))
            prompts = (
                verdicts.prompt(*task, judge.instructions, n)
                for n in range(verdicts.ATTEMPTS)
                if reply.answer
            )
            requests = (
                conversation.generation_request(
                    self._plan.pinned("judge"),
                    [conversation.turn("user", prompt)],
                    judge.generation or Generation(),
                )
                for prompt in prompts
            )
            yield {key_of(request): request for request in requests}


def _judge_graders(evaluator: Evaluator, plan: Plan) -> list[Grader]:
    graders = (
        metric.grader for metric in metrics.resolve(evaluator, plan.evaluators[evaluator.label].metrics)
    )
    return list({grader.name: grader for grader in graders if grader and grader.judge_task}.values())
