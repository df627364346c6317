"""data_analysis: a question about a table, with named answers. DABench's columns need no mapping."""

import re
from typing import Any

from evalrun.core.errors import InvalidRow
from evalrun.core.values import as_structure
from evalrun.datasets import as_text
from evalrun.evaluators.builtin.types.base import CONTEXT_BLOCK, Cells, EvalType, Keys, texts

_DABENCH_COLUMNS = {"file": "file_name", "answers": "common_answers"}
_TEMPLATE = CONTEXT_BLOCK + (
    "The table is the file {{ file }}, in the working folder.\n"
    "Question: {{ question }}\n"
    "{% if constraints %}Constraints: {{ constraints }}\n{% endif %}"
    "Format of the final answer: {{ format }}{% if not is_chat %}\n{% endif %}"
)


def _column(cells: Cells, key: str) -> str:
    is_own = key in cells.evaluator.dataset.keys or cells.get(key) is not None
    return key if is_own or _DABENCH_COLUMNS[key] not in cells.columns else _DABENCH_COLUMNS[key]


def _answers(value: Any) -> dict[str, str]:
    """Of a name's values the last counts, as in a reply."""
    value = as_structure(value)
    pairs = [list(pair) for pair in value.items()] if isinstance(value, dict) else value
    if not pairs:
        raise InvalidRow("empty_references", "the row has no answers; with dataset.labels, check its id")
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        message = f'answers must be pairs such as [["mean", "3.5"]], or an object, not {value!r:.80}'
        raise InvalidRow("invalid_answers", message)
    answers = {as_text(name): as_text(gold) for name, gold in pairs}
    for name, gold in answers.items():
        if not re.fullmatch(r"\w+", name) or "]" in gold or "\n" in gold:
            message = f"no reply can give {name!r:.40} as {gold!r:.40}: a name is one word, and a value has "
            raise InvalidRow("invalid_answers", message + "no ] and no line break")
    return answers


def _read(cells: Cells) -> Keys:
    answers, file = _answers(cells.need(_column(cells, "answers"))), _column(cells, "file")
    return {
        "file": as_text(cells.get(file)) if cells.evaluator.is_recorded else cells.text(file, "empty_file"),
        "constraints": "\n".join(texts(cells.get("constraints"))),
        "format": as_text(cells.get("format")) or " ".join(f"@{name}[value]" for name in answers),
        "answers": answers,
    }


def _breakdowns(cells: Cells) -> list[str]:
    concepts = list(dict.fromkeys(texts(cells.get("concepts"))))
    return [
        *(f"concept={concept}" for concept in concepts),
        *([f"concepts={len(concepts)}"] if concepts else []),
        *(["concepts=2+"] if len(concepts) > 1 else []),
        *(f"level={level}" for level in texts(cells.get("level"))),
    ]


DATA_ANALYSIS = EvalType(
    name="data_analysis",
    keys=("file", "constraints", "format", "answers", "concepts", "level"),
    read=_read,
    default_metric=lambda evaluator, keys: "abq",
    further_metrics=("pasq", "uasq"),
    template=_TEMPLATE,
    breakdowns=_breakdowns,
)
