"""A team's own metric: a function from the answer and the row to a number."""

import hashlib
import math
import pkgutil
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import entry_points
from typing import SupportsFloat

from evalrun.core import code_identity, user_modules
from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.evaluators.builtin.metrics.base import Case, Grader, Metric, per_reply
from evalrun.tasks import metric_functions
from evalrun.tasks.metric_functions import MetricFunction
from evalrun.tasks.protocol import Grade
from evalrun_api.evaluator import Evaluator

ENTRY_POINTS = "evalrun.metrics"
_TYPES = ("key2_qa", "key2_q_ma", "key3_q_choices_a", "key3_q_choices_as", "freeform", "code", "tool_call")
_imported: dict[str, MetricFunction] = {}
"""By name, since the last `refresh`."""


def find(name: str) -> Metric | None:
    """By entry point, or as package.module:function."""
    function = _named(name)
    return of_function(name, function) if function else None


def refresh(name: str) -> str:
    """Before a run, so that it scores with the code that is on disk now. Returns that code's version."""
    _imported.pop(name, None)
    return user_modules.refresh(path.partition(":")[0]) if (path := _path(name)) else ""


def setup(evaluator: Evaluator, name: str) -> dict[str, str]:
    """Hashes of its code and of the files that the code names. A file that it wrote to is no input."""
    if not (metric := metric_functions.of(evaluator).get(name) or _named(name)):
        return {}
    parts = {f"the code of {name}": metric.fingerprinted().code}
    for file in code_identity.files(metric.function, metric.packages):
        with suppress(OSError), file.open("rb") as content:
            if file.stat().st_ctime_ns <= metric.made_at:
                key = f"the file {file.name}"
                parts[key] = parts.get(key, "") + hashlib.file_digest(content, "sha256").hexdigest()[:32]
    return parts


def columns_named(evaluator: Evaluator, names: Iterable[str]) -> set[str]:
    """Beside recorded replies a column may be the model's own, so only those that the code names count."""
    metrics = filter(None, (metric_functions.of(evaluator).get(name) or _named(name) for name in names))
    texts = {text for each in metrics for text in code_identity.texts(each.function, each.packages)}
    return texts - {str(evaluator.dataset.keys.get("prediction"))}


def _path(name: str) -> str | None:
    return (
        name
        if ":" in name
        else next((each.value for each in entry_points(group=ENTRY_POINTS, name=name)), None)
    )


def _named(name: str) -> MetricFunction | None:
    if (path := _path(name)) is None:
        return None
    try:
        function = pkgutil.resolve_name(path)
    except Exception as error:  # importing runs the team's code
        message = f"Cannot import the metric {path}: {error!r}. Install its module, or put it on PYTHONPATH."
        raise InvalidInput(message, "UnknownMetric") from error
    if not callable(function):
        raise InvalidInput(f"The metric {path} is not a function.", "UnknownMetric")
    if name not in _imported or _imported[name].function != function:
        _imported[name] = MetricFunction.of(name, function, is_row_first=False)
    return _imported[name]


def of_function(name: str, function: MetricFunction) -> Metric:
    def grade(case: Case) -> Grade:
        return Grade(_called(function, case), case.answer)

    def unanswered(keys: object) -> Grade:
        if function.bounds:
            return Grade(function.bounds[function.lower_is_better], unparsed=True)
        if function.lower_is_better:  # zero would be the best score
            raise InvalidRow(
                "empty_prediction",
                f"the reply holds no answer, and {name} has no worst score; give the function bounds, or "
                "set gradeTruncated if the reply was cut off",
            )
        return Grade(0.0, unparsed=True)

    grader = Grader(name, grade, unanswered)
    return per_reply(grader, _TYPES, lower_is_better=function.lower_is_better, bounds=function.bounds)


def _called(function: MetricFunction, case: Case) -> float:
    assert function.call
    try:
        value = function.call(case.answer, case.row.columns | case.row.keys)
    except Exception as error:
        raise InvalidRow("metric_error", f"the metric raised {error!r:.300}") from error
    if not isinstance(value, SupportsFloat) or not math.isfinite(value):
        raise InvalidRow("metric_error", f"the metric returned {value!r:.80}, not a finite number")
    score = float(value)
    low, high = function.bounds or (score, score)
    # A cosine of 1.0000001 is rounding.
    if abs((within := min(max(score, low), high)) - score) > 1e-6 * (high - low):
        raise InvalidRow("metric_error", f"the metric returned {score}, outside its bounds {function.bounds}")
    return within
