"""Which verdicts an execution needs, and which of them are there.

An unreadable verdict is stored like any response, and is followed by a different request that asks
again. So prepare, judge and score all find the same state in the store, and a rerun asks nothing.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from evalrun import metrics, replies, verdicts
from evalrun.engines.stopping import opens_thinking
from evalrun.errors import InvalidRow
from evalrun.execution import Execution
from evalrun.metrics.base import Case, Evidence, Grader, joint_of
from evalrun.planning.plan import Plan
from evalrun.prompts import conversation
from evalrun.requests import Generated, GenerationRequest, Response
from evalrun.scoring import evidence as evidences
from evalrun.scoring.ledger import Ledger
from evalrun.store.encoding import key_of
from evalrun.verdicts import Inquiry, Verdict
from evalrun_api.evaluator import Evaluator
from evalrun_api.model import Generation


@dataclass(frozen=True, slots=True)
class Attempts:
    requests: dict[str, GenerationRequest]
    """By key, in the order in which they are tried."""
    parse: Callable[[str], Any]

    def next_request(self, known: Mapping[str, Response]) -> tuple[str, GenerationRequest] | None:
        for key, request in self.requests.items():
            if key not in known:
                return key, request
            if self.read(request, known[key]):
                break
        return None

    def read(self, request: GenerationRequest, response: Response) -> Verdict | None:
        is_open = isinstance(request.prompt, str) and opens_thinking(request.prompt)
        reply = replies.read(cast(Generated, response), is_open)
        value = self.parse(reply.answer)
        return (
            None if value is None else Verdict(value, "\n".join(filter(None, [reply.thinking, reply.answer])))
        )


class Judging:
    def __init__(self, execution: Execution, plan: Plan, model_ledger: Ledger) -> None:
        self._execution, self._plan = execution, plan
        self._graders = {each.label: _judge_graders(each, plan) for each in execution.spec.evaluators}
        self.wanted = [
            self._attempts(inquiry)
            for evaluator in execution.spec.evaluators
            for inquiry in self._inquiries(evaluator, model_ledger)
        ]
        self.ledger = Ledger(execution, plan, "judge", {key for each in self.wanted for key in each.requests})

    @cached_property
    def known(self) -> dict[str, Response]:
        return {key: stored.response for key, stored in self.ledger.stored.items()}

    def pending(self) -> dict[str, GenerationRequest]:
        return dict(filter(None, (attempts.next_request(self.known) for attempts in self.wanted)))

    def attach(self, evidence: Evidence, evaluator: Evaluator) -> Evidence:
        for grader in self._graders[evaluator.label]:
            try:
                evidence.verdicts[grader.name] = [
                    self.verdict(inquiry) if inquiry else None
                    for inquiry in _about_replies(evidence, evaluator, grader)
                ]
            except InvalidRow as cause:
                evidence.row.refuse(verdicts.failure(grader.name, cause))
        return evidence

    def verdict(self, inquiry: Inquiry) -> Verdict:
        attempts = self._attempts(inquiry)
        for key, request in attempts.requests.items():
            response = self.ledger.response(key)
            if verdict := attempts.read(request, response):
                return verdict
        assert isinstance(response, Generated)
        advice = (
            "; it was cut off, so raise judge.generation.maxTokens" if response.finish == "length" else ""
        )
        message = (
            f"the judge gave no readable verdict in {verdicts.ATTEMPTS} tries, lastly {response.text!r:.200}"
        )
        raise InvalidRow(verdicts.UNREADABLE, message + advice)

    def _inquiries(self, evaluator: Evaluator, model_ledger: Ledger) -> Iterator[Inquiry]:
        rows = evidences.gather(self._execution, self._plan, evaluator, model_ledger)
        resolved = metrics.resolve(evaluator, self._plan.evaluators[evaluator.label].metrics)
        if joint := joint_of(resolved, evaluator):
            yield from joint.inquiries(rows)
        elif graders := self._graders[evaluator.label]:
            for evidence in rows:
                for grader in graders:
                    yield from filter(None, _about_replies(evidence, evaluator, grader))

    def _attempts(self, inquiry: Inquiry) -> Attempts:
        judge = self._execution.spec.judge
        assert judge
        requests = (
            conversation.generation_request(
                self._plan.pinned("judge"),
                [conversation.turn("user", inquiry.prompt(judge.instructions, attempt))],
                judge.generation or Generation(),
            )
            for attempt in range(verdicts.ATTEMPTS)
        )
        return Attempts({key_of(request): request for request in requests}, inquiry.parse)


def _about_replies(evidence: Evidence, evaluator: Evaluator, grader: Grader) -> Iterator[Inquiry | None]:
    """For each reply. One without an answer scores zero, and the judge is not asked."""
    assert grader.judge_task
    for reply in [] if evidence.row.error else evidence.replies:
        yield grader.judge_task(Case(evidence.row, evaluator, reply.answer)) if reply.answer else None


def _judge_graders(evaluator: Evaluator, plan: Plan) -> list[Grader]:
    graders = (
        metric.grader for metric in metrics.resolve(evaluator, plan.evaluators[evaluator.label].metrics)
    )
    return list({grader.name: grader for grader in graders if grader and grader.judge_task}.values())
