"""Scoring one row: its line in samples.jsonl, and the figures that the summary is made of."""

import io
import json
import logging
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import IO, Any

from evalrun.answers import text
from evalrun.core.errors import EvalrunError, InvalidRow
from evalrun.core.tool_calls import CALL_IN_TEXT
from evalrun.results.scored_rows import added_names
from evalrun.stages.scoring import blame
from evalrun.statistics.aggregates import F1, MEAN, RATIO
from evalrun.tasks.protocol import AnsweredRow, Grade, MetricInfo, Scorer

log = logging.getLogger(__name__)

TOOL_CALL, ONLY_TOOL_CALL, UNGRADABLE = "tool_call", "only_tool_call", "ungradable"
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)
# From here on a line is written piece by piece, which is slower but makes no copy of the whole.
_LONG_ROW_CHARACTERS = 2**18


@dataclass(slots=True)
class Scored:
    line_bytes: int
    score: float | None
    """The first metric's."""
    statistics: list[tuple[float, ...]]
    """For each metric; empty for an invalid row."""
    flags: list[str]
    error: str
    error_message: str
    events: Sequence[Hashable] = ()
    replies: int = 0
    truncated_replies: int = 0


def column_names(scorer: Scorer) -> dict[str, str]:
    """By part. Most scorers show nothing, and have no column for it."""
    settings, shows = scorer.evaluator.output_columns, type(scorer).shown is not Scorer.shown
    return added_names(settings) | ({"shown": f"eval_shown{settings.suffix}"} if shows else {})


class RowScorer:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._metrics = scorer, scorer.metrics
        self._names = column_names(scorer)

    def score(self, answered: AnsweredRow, lines: IO[bytes], ungradable: Sequence[int] = ()) -> Scored:
        """Writes the row's line. It is valid for all its metrics or for none, so they share a row count.

        `ungradable` are the replies that are known to break grading.
        """
        known = dict(answered.grades)
        try:
            return self._score(answered, lines, ungradable)
        except (EvalrunError, OSError):  # the machine's fault, and no row's
            raise
        except Exception as error:
            log.debug("Grading %s raised.", answered.row.place, exc_info=True)
            unexpected = InvalidRow("metric_error", f"grading raised {error!r:.300}")
            cause = error if isinstance(error, InvalidRow) else unexpected
        answered.grades = known
        found = [*ungradable, *blame.culprits(blame.without(answered, ungradable), self._is_graded)]
        if not (found and self._is_graded(blame.without(answered, found))):
            answered.row.refuse(cause)
        return self._score(answered, lines, found)

    def _is_graded(self, answered: AnsweredRow) -> bool:
        try:
            return not self._score(answered, io.BytesIO(), ()).error
        except Exception:
            return False

    def _score(self, answered: AnsweredRow, lines: IO[bytes], ungradable: Sequence[int]) -> Scored:
        row = answered.row
        grades: Sequence[Grade] = []
        try:
            given = blame.without(answered, ungradable) if ungradable else answered
            grades = [] if row.error else _credit_withheld(given, self._metrics, self._scorer.grade(given))
        except InvalidRow as cause:
            if cause.code == text.TIMEOUT:  # the reply may be to blame
                raise
            row.refuse(cause)
        truncated = sum(reply.is_cut_off for reply in answered.replies)
        flags = ["truncated"] if truncated else []
        flags += ["filtered"] if any(reply.outcome == "filtered" for reply in answered.replies) else []
        if any(grade.unparsed for grade in grades):
            is_stopped = answered.replies and all(reply.is_stopped for reply in answered.replies)
            flags += [] if is_stopped else ["unparsed"]
        flags += [UNGRADABLE] if ungradable and grades else []
        flags += sorted({note for grade in grades for note in grade.notes})
        flags += sorted({episode.ending for episode in answered.episodes} - {"answered"})
        if answered.tool_calls and not self._scorer.reads_tool_calls:
            called = zip(answered.replies, answered.tool_calls, strict=True)
            flags += sorted(
                {TOOL_CALL if reply.answer else ONLY_TOOL_CALL for reply, calls in called if calls}
            )
        graded = list(zip(self._metrics, grades, strict=False))
        added: dict[str, Any] = self._added(answered, graded) | {"flags": flags}
        sample = row.columns | {self._names[part]: value for part, value in added.items()}
        is_long = (
            sum(len(reply.text) + len(reply.thinking) for reply in answered.replies) > _LONG_ROW_CHARACTERS
        )
        events = self._scorer.events(row, grades) if grades else ()
        if is_long:  # what cannot be JSON must show before a piece is written
            deque(_ENCODER.iterencode(sample), maxlen=0)
        pieces = chain(_ENCODER.iterencode(sample), "\n") if is_long else [_ENCODER.encode(sample) + "\n"]
        line_bytes = 0
        for piece in pieces:
            # A lone surrogate cannot be UTF-8; its escape is the JSON for it.
            line_bytes += lines.write(piece.encode(errors="backslashreplace"))
        return Scored(
            line_bytes,
            added["score"],
            [grade.numbers for grade in grades],
            flags,
            row.error,
            row.error_message,
            events,
            len(answered.replies),
            truncated,
        )

    def _added(self, answered: AnsweredRow, graded: list[tuple[MetricInfo, Grade]]) -> dict[str, Any]:
        row, replies = answered.row, answered.replies
        first = graded[0][1] if graded else Grade(None)
        added: dict[str, Any] = {}
        if replies and not self._scorer.evaluator.is_recorded:
            added["generated"] = _one_or_all([reply.text for reply in replies])
        if any(reply.thinking for reply in replies):
            added["reasoning"] = _one_or_all([reply.thinking for reply in replies])
        if answered.episodes:
            added["trajectory"] = _one_or_all([episode.trajectory for episode in answered.episodes])
        if answered.tool_calls:
            added["tool_calls"] = _one_or_all(answered.tool_calls)
        if not row.error and (shown := self._scorer.shown(answered)):
            added["shown"] = vars(shown)
        if row.breakdowns:
            added["breakdowns"] = row.breakdowns
        added |= {
            "score": first.score,
            "pred": first.pred,
            "valid": not row.error,
            "error": row.error,
            "id": row.id,
        }
        added |= {part: value for part in ("group", "cluster") if (value := getattr(row, part)) is not None}
        added["metrics"] = {
            m.name: dict(zip(m.aggregate.fields, grade.numbers, strict=True)) for m, grade in graded
        }
        details = {metric.name: grade.details for metric, grade in graded if grade.details}
        return added | {"details": {"error": row.error_message} if row.error else details}


def tool_call_warnings(notes: Mapping[str, int], rows: int, column: str) -> list[str]:
    unread = f"No metric reads tool calls; they are in {column}."
    findings = {
        ONLY_TOOL_CALL: f"a reply is a tool call with no answer, and was scored as unanswered. {unread}",
        TOOL_CALL: f"a reply calls a tool, and only its text was scored. {unread}",
        CALL_IN_TEXT: "a reply holds a call that was not read, and earned nothing. "
        "If the calls are well formed, the tool parser does not fit the model.",
        UNGRADABLE: "a reply made grading fail or run out of time, and earned nothing.",
    }
    return [
        f"In {notes[flag]} of {rows} rows {finding}" for flag, finding in findings.items() if flag in notes
    ]


def _one_or_all(of_samples: list[Any]) -> Any:
    return of_samples[0] if len(of_samples) == 1 else of_samples


def _credit_withheld(
    answered: AnsweredRow, metrics: Sequence[MetricInfo], grades: Sequence[Grade]
) -> Sequence[Grade]:
    """A row none of whose replies is an answer earns nothing, whatever its task makes of empty answers.

    Likelihoods, and what an agent did, may earn credit without a last word.
    """
    if answered.likelihoods or not answered.replies:
        return grades
    for reply in answered.replies:
        if reply.is_gradable or (answered.episodes and reply.outcome == "unparsed"):
            return grades
    return [
        replace(_worst(metric, grade), unparsed=True) for metric, grade in zip(metrics, grades, strict=True)
    ]


def _worst(metric: MetricInfo, grade: Grade) -> Grade:
    if metric.aggregate is F1:
        hits, false_alarms, misses = grade.numbers
        return replace(grade, score=0.0, statistics=(0.0, false_alarms, misses + hits))
    if metric.aggregate not in (MEAN, RATIO) or grade.score is None:
        return grade
    if metric.bounds:
        score = metric.bounds[metric.lower_is_better]
    elif metric.lower_is_better:
        raise InvalidRow(
            "empty_prediction", f"the reply holds no answer, and {metric.name} has no worst score"
        )
    else:
        score = min(grade.score, 0.0)
    weight = grade.numbers[-1]
    return replace(
        grade, score=score, statistics=(score * weight, weight) if metric.aggregate is RATIO else None
    )
