"""One line of samples.jsonl, sorted into what a reader looks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from evalrun.datasets import MissingColumn, as_list, as_text, lookup
from evalrun_api.provenance import EvaluatorProvenance

MISSES = ("wrong", "invalid")
_NO_ANSWER = {"truncated", "filtered", "unparsed"}


@dataclass(frozen=True)
class Card:
    line: int
    outcome: str
    question: Any
    """As the row has it, which need not be text."""
    columns: dict[str, Any]
    added: dict[str, Any]
    """By the parts' own names, whatever the evaluator renamed them to."""
    choices: Sequence[str] = ()
    prompts: Sequence[Any] = ()
    """One for each way of asking: a text, or messages."""
    images: Sequence[str] = ()
    """As data URIs."""

    @property
    def marks(self) -> list[str]:
        return marks(self.outcome, self.added["flags"] or [])

    @property
    def answer(self) -> Any:
        return self._named(self.added["pred"]) if self.choices else self.added["pred"]

    def _named(self, pred: Any) -> Any:
        """Choices by their letter and text, where a metric gives their numbers."""
        if isinstance(pred, dict):
            return {
                name: self._named(each) if isinstance(each, list) else each for name, each in pred.items()
            }
        if isinstance(pred, list):
            return list(map(self._named, pred))
        if type(pred) is not int or not 0 <= pred < len(self.choices):
            return pred
        letter = f"{ascii_uppercase[pred]}. " if len(self.choices) <= len(ascii_uppercase) else ""
        return letter + self.choices[pred]


def marks(outcome: str, flags: Sequence[str]) -> list[str]:
    """A reply that was cut off, filtered or could not be read loses its point, but is no wrong answer."""
    return list(flags) if outcome == "wrong" and _NO_ANSWER & set(flags) else [outcome, *flags]


def outcome(score: float | None, is_valid: bool, described: EvaluatorProvenance, metric: str = "") -> str:
    """On the first metric, unless another is named. A perplexity or a share of wins is never wrong."""
    name = metric or next(iter(described.metrics))
    if not is_valid:
        return "invalid"
    if score is None or described.metrics[name].lower_is_better or name == "elo" or not 0 <= score <= 1:
        return "scored"
    return "right" if score == 1 else "wrong"


def card(
    line: int, sample: Mapping[str, Any], described: EvaluatorProvenance, choices: Sequence[str] = ()
) -> Card:
    """`choices` are the plan's, which also knows those that no column holds."""
    columns = dict(sample)
    added = {part: columns.pop(name, None) for part, name in described.columns.items()}
    keys = described.keys
    if "prediction" in keys:
        added["generated"] = _value(columns, keys["prediction"])
    question = _value(columns, keys.get("question", "question"))
    choices = choices or list(map(as_text, as_list(_value(columns, keys.get("choices", "choices"))) or ()))
    return Card(line, outcome(added["score"], added["valid"], described), question, columns, added, choices)


def _value(columns: Mapping[str, Any], path: str | list[str]) -> Any:
    try:
        return lookup(columns, path) if isinstance(path, str) else [lookup(columns, each) for each in path]
    except MissingColumn:
        return None
