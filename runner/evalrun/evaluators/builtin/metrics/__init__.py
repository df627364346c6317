"""The ways to score. A new metric is a file here, with its METRICS added below."""

import difflib
import re
from collections.abc import Sequence
from functools import cached_property

from evalrun.core.errors import InvalidInput
from evalrun.evaluators.builtin.metrics import (
    analysis,
    classification,
    custom,
    judged,
    letters,
    likelihood,
    patterns,
    perplexity,
    programs,
    reference,
    sampling,
    tool_calls,
)
from evalrun.evaluators.builtin.metrics.arena import elo
from evalrun.evaluators.builtin.metrics.base import Grader, Joint, Metric
from evalrun.statistics.intervals import SHARE
from evalrun.tasks import metric_functions
from evalrun.tasks.protocol import MetricInfo
from evalrun_api.evaluator import Evaluator

_MODULES = (
    perplexity,
    reference,
    likelihood,
    letters,
    classification,
    patterns,
    programs,
    tool_calls,
    judged,
    analysis,
    elo,
)
BUILT_IN: dict[str, Metric] = {metric.name: metric for module in _MODULES for metric in module.METRICS}
_PASS_AT = re.compile(r"pass@([1-9]\d{0,3})")


class MetricSet:
    """An evaluator's metrics. A team's own are imported when `all` is first read."""

    def __init__(self, evaluator: Evaluator, names: Sequence[str]) -> None:
        self._evaluator, self.names = evaluator, names

    @cached_property
    def all(self) -> list[Metric]:
        return resolve(self._evaluator, self.names)

    @cached_property
    def graders(self) -> list[Grader]:
        return [metric.grader for metric in self.all if metric.grader]

    @cached_property
    def judged(self) -> list[Grader]:
        graders = (metric.grader for metric in self._built_in)
        return list({grader.name: grader for grader in graders if grader and grader.judge_task}.values())

    @cached_property
    def described(self) -> list[MetricInfo]:
        return list(map(self._described, self.all))

    def new_joint(self) -> Joint | None:
        return next((metric.joint(self._evaluator) for metric in self._built_in if metric.joint), None)

    def is_custom(self, metric: Metric) -> bool:
        """Also one that builds on a team's own."""
        name = metric.grader.name if metric.grader else ""
        is_named = name in self.names and name not in BUILT_IN and not is_derived(name)
        return is_named or name in metric_functions.of(self._evaluator)

    @cached_property
    def _built_in(self) -> list[Metric]:
        """A team's metric asks no judge, and its module need not be where the judge runs.

        Beside one, majority and pass@k go too: they build on it, or on a metric that stays.
        """
        own = [name for name in self.names if not is_derived(name)]
        built_in = [name for name in own if name in BUILT_IN]
        return resolve(self._evaluator, self.names if built_in == own else built_in)

    def _described(self, metric: Metric) -> MetricInfo:
        bounds = metric.bounds if self.is_custom(metric) and not metric.name.startswith("pass@") else SHARE
        return MetricInfo(
            metric.name,
            metric.aggregate,
            metric.lower_is_better,
            is_joint=bool(metric.joint),
            bounds=None if metric.aggregate.is_likelihood else bounds,
            uses_judge=bool(metric.joint or (metric.grader and metric.grader.judge_task)),
        )


def refresh_own_code(evaluator: Evaluator) -> list[str]:
    """Has the metrics whose files changed imported anew. Returns the version of each."""
    return [custom.refresh(name) for name in evaluator.metrics if name not in BUILT_IN]


def names_for(eval_type: str) -> list[str]:
    return [name for name, metric in BUILT_IN.items() if eval_type in metric.eval_types]


def resolve(evaluator: Evaluator, names: Sequence[str]) -> list[Metric]:
    """majority and pass@k build on the first metric that grades replies; for code, on the tests."""
    own = {name: _named(evaluator, name, names) for name in names if not is_derived(name)}
    return [
        own.get(name) or _derived(name, _base(evaluator, list(own.values()))) for name in dict.fromkeys(names)
    ]


def with_sampling(evaluator: Evaluator, names: Sequence[str], samples: int) -> list[str]:
    """With several samples a row, their majority vote and pass@k come without being asked for."""
    graded = [metric for metric in resolve(evaluator, names) if metric.grader]
    if samples < 2 or not graded or graded[0].lower_is_better:
        return list(dict.fromkeys(names))
    grader = graded[0].grader
    assert grader
    extra = [sampling.MAJORITY] if grader.same else []
    if evaluator.eval_type != "code" or grader is BUILT_IN["pass@1"].grader:
        extra.append(f"pass@{samples}")
    return list(dict.fromkeys([*names, *extra]))


def is_derived(name: str) -> bool:
    return name == sampling.MAJORITY or bool(_PASS_AT.fullmatch(name))


def _named(evaluator: Evaluator, name: str, siblings: Sequence[str]) -> Metric:
    function = metric_functions.of(evaluator).get(name)
    metric = custom.of_function(name, function) if function else BUILT_IN.get(name) or custom.find(name)
    if metric is None or evaluator.eval_type not in metric.eval_types:
        known = names_for(evaluator.eval_type)
        near = "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(name, known, n=1))
        message = f"{name} is no metric of {evaluator.eval_type}, which has {', '.join(known)}.{near}"
        raise InvalidInput(message, "UnknownMetric")
    if metric.reformatted and evaluator.agent and evaluator.agent.reformat:
        return metric.reformatted
    has_replies = evaluator.is_recorded or letters.LETTER_ACC.name in siblings
    return metric.on_replies if metric.on_replies and has_replies else metric


def _base(evaluator: Evaluator, listed: list[Metric]) -> Metric:
    defaults = [BUILT_IN[name] for name in names_for(evaluator.eval_type)]
    candidates = defaults if evaluator.eval_type == "code" else listed + defaults
    if base := next((metric for metric in candidates if metric.grader), None):
        return base
    raise InvalidInput(
        f"{evaluator.eval_type} generates no samples, so it has no majority or pass@k.", "UnknownMetric"
    )


def _derived(name: str, base: Metric) -> Metric:
    if match := _PASS_AT.fullmatch(name):
        return sampling.pass_at(int(match[1]), base)
    if not (base.grader and base.grader.same):
        raise InvalidInput(f"{base.name} reads no answer to vote on, so it has no majority.", "UnknownMetric")
    return sampling.majority(base)
