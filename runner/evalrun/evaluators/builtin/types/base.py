"""An eval type says which keys a row has, and how such a row is put to a model by default."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from evalrun.core.errors import InvalidRow
from evalrun.datasets import DatasetRecord, LabelReader, MissingColumn, as_list, as_text, lookup
from evalrun.storage import Storage
from evalrun.tasks import templates
from evalrun_api.evaluator import Evaluator

Keys = dict[str, Any]
CONTEXT_BLOCK = "{% if context %}Context: {{ context }}\n\n{% endif %}"
QUESTION_BLOCK = CONTEXT_BLOCK + "Question: {{ question }}\n"


@dataclass(frozen=True)
class Cells:
    """One row's columns, seen through the evaluator's key mapping."""

    columns: Mapping[str, Any]
    evaluator: Evaluator
    labels: LabelReader

    def need(self, key: str) -> Any:
        dataset = self.evaluator.dataset
        if key in dataset.derive and key not in dataset.keys:
            return templates.evaluate(dataset.derive[key], self.columns)
        path = dataset.keys.get(key, key)
        try:
            if isinstance(path, list):
                return [lookup(self.columns, each) for each in path]
            return lookup(self.columns, path)
        except MissingColumn as error:
            raise MissingColumn(f"{error.message}. Name the right one in dataset.keys.{key}") from error

    def get(self, key: str) -> Any:
        try:
            return self.need(key)
        except MissingColumn:
            return None

    def is_listed_by_columns(self, key: str) -> bool:
        return isinstance(self.evaluator.dataset.keys.get(key), list)

    def text(self, key: str, empty_code: str) -> str:
        text = as_text(self.need(key))
        if not text.strip():
            raise InvalidRow(empty_code, f"{key} is empty")
        return text


def texts(value: Any) -> list[str]:
    """The filled items of a list, or a single text as a list of one."""
    items = as_list(value)
    return [text for text in map(as_text, [value] if items is None else items) if text.strip()]


@dataclass(frozen=True)
class EvalType:
    name: str
    keys: tuple[str, ...]
    """Its own keys, beside those that every type has."""
    read: Callable[[Cells], Keys]
    """Its own keys' values, checked. Raises InvalidRow."""
    default_metric: Callable[[Evaluator, Keys], str]
    """Given the keys of the first good row."""
    further_metrics: tuple[str, ...] = ()
    """Those that come with the default."""
    breakdowns: Callable[[Cells], list[str]] | None = None
    """The groups that a row counts in without being asked. They may overlap."""
    template: str = QUESTION_BLOCK + "Answer:"
    """The default prompt for a generated reply."""
    answer: Callable[[Keys], str] | None = None
    """The right reply, for few-shot examples."""
    has_question: bool = True
    has_tools: bool = False
    """Its rows offer tools, and a reply's answer is its calls."""
    rare_keys: tuple[str, ...] = ()
    """Keys that most rows lack. A column of such a name stays an ordinary one where `read` leaves it out."""
    labels: Callable[[Cells], tuple[list[Any], list[str]]] | None = None
    """A row's raw labels and its choices, for types whose labels are settled over the whole file."""
    reply: Callable[[Cells, Keys, Any], str] = lambda cells, keys, value: as_text(value)
    """One recorded prediction as the text of a reply."""
    is_one_reply: Callable[[list[Any]], bool] = lambda items: False
    """Whether a list in the prediction column is one reply, not several samples."""
    records: Callable[[Storage, Evaluator], Iterable[DatasetRecord] | None] = lambda storage, evaluator: None
    """The records, where they do not come from dataset.uri."""
