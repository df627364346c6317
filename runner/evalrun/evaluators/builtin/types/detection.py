"""Which eval type and keys a dataset seems to have, by its columns' names and first values."""

from collections.abc import Mapping, Sequence
from typing import Any

from evalrun.core.errors import InvalidInput
from evalrun.core.values import as_structure
from evalrun.datasets import as_list
from evalrun.datasets.columns import fold_name
from evalrun.evaluators.builtin.types.choices import LETTERS

_NAMES = {
    "question": "question query prompt problem input instruction goal",
    "messages": "messages",
    "context": "context passage",
    "prediction": "prediction modelanswer modeloutput modeloutputs generatedans",
    "text": "text page content document",
    "target": "target answer goldenlabel groundtruth gold reference label",
    "targets": "targets answers answer references",
    "choices": "choices options endings",
    "label": "label answerindex gold answerkey answer target",
    "labels": "labels label answers answer",
    "better": "better chosen",
    "rejected": "rejected",
    "tests": "tests test testlist",
    "inputs": "inputs testinputs",
    "outputs": "outputs testoutputs",
    "entryPoint": "entrypoint",
    "setup": "setup testimports",
    "stdin": "stdin",
    "stdout": "stdout",
    "tools": "tools functions function",
    "calls": "calls toolcalls expectedcalls groundtruth answers",
    "schema": "schema jsonschema",
    "images": "images image",
    "file": "file filename",
    "answers": "answers commonanswers",
    "modelA": "modela left",
    "modelB": "modelb right",
    "winner": "winner",
    "model": "model",
    "response": "response",
    "pattern": "pattern",
    "keywords": "keywords",
    "rubric": "rubric",
}
_LISTS = ("targets", "choices", "labels")
_ASKED = ("question", "messages", "context", "images", "prediction")
# The first that fits wins: type, the keys that it needs, and those that it may have.
_SHAPES = (
    ("arena", ("modelA", "modelB", "winner"), ("question",)),
    ("data_analysis", ("question", "file", "answers"), ("prediction",)),
    ("tool_call", ("tools", "calls"), _ASKED),
    ("code", ("stdin", "stdout"), _ASKED),
    ("code", ("inputs", "outputs", "entryPoint"), _ASKED),
    ("code", ("tests",), (*_ASKED, "entryPoint", "setup")),
    ("key3_q_a_rejected", ("better", "rejected"), _ASKED[:-1]),
    ("key3_q_choices_as", ("choices", "labels"), _ASKED),
    ("key3_q_choices_a", ("choices", "label"), _ASKED),
    ("key2_q_ma", ("targets",), _ASKED),
    ("key2_qa", ("target",), _ASKED),
    ("arena", ("question", "model", "response"), ()),
    *(("freeform", (key,), _ASKED) for key in ("pattern", "keywords", "rubric", "schema")),
    ("key1_text_score", ("text",), ("context",)),
)
_WITHOUT_QUESTION = ("arena", "key1_text_score")

Path = str | list[str]


def guess(rows: Sequence[Mapping[str, Any]]) -> tuple[str, dict[str, Path]]:
    """The eval type, and the column of each of its keys."""
    found = {key: path for key in _NAMES if (path := _column_of(key, rows))}
    for eval_type, needed, optional in _SHAPES:
        is_asked = eval_type in _WITHOUT_QUESTION or found.keys() & {"question", "messages"}
        if is_asked and found.keys() >= set(needed):
            return eval_type, {key: found[key] for key in (*optional, *needed) if key in found}
    raise InvalidInput(
        f"No eval type fits the columns {', '.join(map(repr, list(rows[0])[:20]))}. Write the manifest "
        "with dataset.keys to name the columns, and dataset.columns if the table has no header."
    )


def _column_of(key: str, rows: Sequence[Mapping[str, Any]]) -> Path | None:
    columns = {fold_name(name): name for row in rows for name in row}
    for column in filter(None, map(columns.get, _NAMES[key].split())):
        values = [as_structure(row[column]) for row in rows if row.get(column) not in (None, "")]
        if values and key in _LISTS and all(isinstance(each, dict) and "text" in each for each in values):
            return f"{column}.text"
        if key not in _LISTS or (values and all(as_list(each) is not None for each in values)):
            return column
    lettered = [columns[letter] for letter in LETTERS.lower() if letter in columns]
    return lettered if key == "choices" and len(lettered) > 1 else None
