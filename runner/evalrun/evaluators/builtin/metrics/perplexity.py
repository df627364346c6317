"""Perplexities, pooled over the whole set: a long text weighs more than a short one."""

import re
from collections.abc import Callable

import numpy as np

from evalrun.core.requests import Likelihood
from evalrun.evaluators.builtin import request_kinds
from evalrun.evaluators.builtin.metrics.base import Metric
from evalrun.statistics.aggregates import BITS, PERPLEXITY, Aggregate
from evalrun.statistics.intervals import finite
from evalrun.tasks.protocol import AnsweredRow, Grade
from evalrun_api.evaluator import Evaluator


def _metric(name: str, aggregate: Aggregate, units: Callable[[str, Likelihood], int]) -> Metric:
    def score(answered: AnsweredRow, evaluator: Evaluator) -> Grade:
        [likelihood] = answered.likelihoods[request_kinds.WHOLE_TEXT.name]
        statistics = (-likelihood.logprob, float(units(answered.row.keys["text"], likelihood)))
        details = {"loglikelihoods": [likelihood.logprob], "tokens": [likelihood.tokens]}
        return Grade(
            finite(float(aggregate.of(np.array(statistics)))), statistics=statistics, details=details
        )

    return Metric(
        name, ("key1_text_score",), request_kinds.WHOLE_TEXT, score, aggregate, lower_is_better=True
    )


METRICS = (
    _metric("ppl", PERPLEXITY, lambda text, likelihood: likelihood.tokens),
    # As lm-eval counts words: white space at either end of a text adds one.
    _metric("word_ppl", PERPLEXITY, lambda text, likelihood: len(re.split(r"\s+", text))),
    _metric("bits_per_byte", BITS, lambda text, likelihood: len(text.encode(errors="replace"))),
)
