"""Metrics that compare the likelihoods of given answers."""

from collections.abc import Sequence
from typing import Any

from evalrun.core.requests import Likelihood
from evalrun.evaluators.builtin import request_kinds
from evalrun.evaluators.builtin.metrics.base import Metric
from evalrun.evaluators.builtin.request_kinds import RequestKind
from evalrun.evaluators.builtin.types.choices import check_letters_suffice
from evalrun.tasks.protocol import AnsweredRow, Grade
from evalrun_api.evaluator import Evaluator


def likeliest(answered: AnsweredRow, kind: RequestKind, per_character: bool = False) -> Grade:
    """The choice with the highest summed log-likelihood, the first on a tie."""
    likelihoods, keys = answered.likelihoods[kind.name], answered.row.keys
    lengths = [len(choice) if per_character else 1 for choice in keys["choices"]]
    values = [likelihood.logprob / length for likelihood, length in zip(likelihoods, lengths, strict=True)]
    chosen = values.index(max(values))
    details = _details(likelihoods) | {"choices": keys["choices"], "gold": keys["label"], "chosen": chosen}
    return Grade(float(chosen == keys["label"]), chosen, details=details)


def _details(likelihoods: Sequence[Likelihood]) -> dict[str, Any]:
    return {
        "loglikelihoods": [each.logprob for each in likelihoods],
        "tokens": [each.tokens for each in likelihoods],
    }


def _choice_accuracy(name: str, kind: RequestKind, per_character: bool = False, **options: Any) -> Metric:
    return Metric(
        name,
        ("key3_q_choices_a",),
        kind,
        lambda answered, _: likeliest(answered, kind, per_character),
        **options,
    )


def _win_rate(name: str, per_token: bool) -> Metric:
    """The better answer wins only when it is strictly likelier."""

    def score(answered: AnsweredRow, evaluator: Evaluator) -> Grade:
        pair = answered.likelihoods[request_kinds.BOTH_ANSWERS.name]
        better, rejected = (each.logprob / (each.tokens if per_token else 1) for each in pair)
        return Grade(
            float(better > rejected), {"ll_better": better, "ll_rejected": rejected}, details=_details(pair)
        )

    return Metric(name, ("key3_q_a_rejected",), request_kinds.BOTH_ANSWERS, score)


METRICS = (
    _choice_accuracy("ll_choice_acc", request_kinds.CHOICE_TEXTS),
    _choice_accuracy("ll_choice_acc_norm", request_kinds.CHOICE_TEXTS, per_character=True),
    _choice_accuracy(
        "ll_letter_acc",
        request_kinds.CHOICE_LETTERS,
        check_row=lambda row, _: check_letters_suffice(row.keys),
    ),
    _win_rate("pairwise_ll_winrate", per_token=False),
    _win_rate("pairwise_ll_winrate_norm", per_token=True),
)
