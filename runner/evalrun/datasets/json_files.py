"""JSONL and JSON. People give either name to either form, so the first line decides."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import closing
from typing import Any

from evalrun.core.errors import InvalidInput
from evalrun.core.values import JSON, is_too_deep
from evalrun.datasets import limits
from evalrun.datasets.columns import MissingColumn, lookup
from evalrun.datasets.lines import read_lines
from evalrun.datasets.source import DataFile, DatasetRecord
from evalrun.datasets.tables import names_found

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")
Row = dict[str, Any]


def read_jsonl(source: DataFile) -> Iterator[DatasetRecord]:
    first = _first_lines(source)
    is_document = bool(first) and (first[0][0] == "[" or first[0] == "{")
    return _document_records(source) if is_document else _line_records(source)


def read_json(source: DataFile) -> Iterator[DatasetRecord]:
    first = _first_lines(source)
    is_row_a_line = len(first) == 2 and first[0][0] + first[0][-1] + first[1][0] == "{}{"
    return _line_records(source) if is_row_a_line or not first else _document_records(source)


def _first_lines(source: DataFile) -> list[str]:
    """The start and the end of the first two lines that are not blank."""
    found = []
    with closing(read_lines(source, limits.JSON_DOCUMENT_SIZE)) as lines:
        for line in filter(None, map(str.strip, lines)):
            found.append(line[0] + line[1:][-1:])
            if len(found) == 2:
                break
    return found


def _line_records(source: DataFile) -> Iterator[DatasetRecord]:
    for number, line in enumerate(read_lines(source), 1):
        # Files that were joined with cat keep their byte-order marks.
        if text := line.lstrip("\ufeff").strip():
            place = f"{source.name} line {number}"
            if row := _as_row(_parse(source, text, number), place):
                yield DatasetRecord(place, row)


def _document_records(source: DataFile) -> Iterator[DatasetRecord]:
    if source.path.stat().st_size > limits.JSON_DOCUMENT_SIZE:
        raise InvalidInput(
            f"{source.name} is larger than {limits.JSON_DOCUMENT_SIZE // limits.MIB} MiB, the limit for "
            "one JSON document. Write it as JSONL, one row a line."
        )
    text = "".join(read_lines(source, limits.JSON_DOCUMENT_SIZE))
    for number, value in enumerate(_rows(source, _parse(source, text, None)), 1):
        place = f"{source.name} row {number}"
        if len(text) > limits.ROW_SIZE and len(json.dumps(value, ensure_ascii=False)) > limits.ROW_SIZE:
            raise limits.row_too_large(place)
        if row := _as_row(value, place):
            yield DatasetRecord(place, row)


def _rows(source: DataFile, document: Any) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if source.dataset.rows_path:
        return _rows_at(source, document, source.dataset.rows_path)
    if (table := _table_rows(document, source.wanted)) is not None:
        return table
    lists = [key for key, value in document.items() if _is_list_of_objects(value)]
    found = names_found(document, source.wanted)
    inner = [key for key in lists if names_found(document[key][0], source.wanted) >= found]
    if len(inner) > 1:
        raise InvalidInput(
            f"{source.name} holds several lists of rows: {', '.join(map(repr, inner))}. "
            "Set dataset.rowsPath to one of them."
        )
    if inner and len(document) > 1:
        source.warn(source.name, f"read the rows under {inner[0]!r} and nothing else (see dataset.rowsPath)")
    return _rows_at(source, document, inner[0]) if inner else [document]


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _rows_at(source: DataFile, document: dict[str, Any], path: str) -> list[Any]:
    try:
        rows = lookup(document, path)
    except MissingColumn as error:
        raise InvalidInput(f"{source.name}: dataset.rowsPath leads nowhere: {error.message}") from None
    if isinstance(rows, dict):
        rows = _table_rows(rows, source.wanted)
    if not isinstance(rows, list):
        raise InvalidInput(f"{source.name}: dataset.rowsPath {path!r} must lead to a list of rows.")
    return rows


def _as_row(value: Any, place: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        shown = json.dumps(value, ensure_ascii=False)[:60]
        raise InvalidInput(f'{place}: a row must be a JSON object, like {{"question": "..."}}, not {shown}')
    return value


def _parse(source: DataFile, text: str, line: int | None) -> Any:
    """`line` is where the text stands, or None for a whole document."""
    try:
        value = JSON.decode(text)
        if len(text) > 2 * limits.NESTING and isinstance(value, dict | list) and _nests_too_deep(text, value):
            raise RecursionError
    except (ValueError, RecursionError) as error:
        raise _unreadable(source.name, line, error) from None
    if "\\u" in text and _SURROGATE_ESCAPE.search(text):
        return _mend_surrogates(source, value, _place(source.name, line))
    return value


def _nests_too_deep(text: str, value: Any) -> bool:
    return text.count("{") + text.count("[") > limits.NESTING and is_too_deep(value)


def _place(name: str, line: int | None) -> str:
    return f"{name} line {line}" if line else name


def _unreadable(name: str, line: int | None, error: Exception) -> InvalidInput:
    if isinstance(error, RecursionError):
        cause = f"lists and objects are nested deeper than the limit of {limits.NESTING}. Flatten them"
    elif isinstance(error, json.JSONDecodeError):
        form = (
            "Each line must hold one JSON object" if line else "The file must hold one JSON list of objects"
        )
        near = error.doc[max(0, error.pos - 20) : error.pos + 20]
        line = line or error.lineno
        cause = f"not valid JSON at column {error.colno} ({error.msg}), near {near!r}. {form}"
    elif "int_max_str_digits" in str(error):
        cause = "a number has more than 4,300 digits. Put it in quotes"
    else:
        cause = str(error)
    return InvalidInput(f"{_place(name, line)}: {cause}.")


def _mend_surrogates(source: DataFile, value: Any, place: str) -> Any:
    """Half an emoji, as a cut-off reply leaves it, is legal JSON that no tokenizer or UTF-8 file takes."""
    if isinstance(value, list):
        return [_mend_surrogates(source, item, place) for item in value]
    if isinstance(value, dict):
        return dict(_mend_surrogates(source, list(pair), place) for pair in value.items())
    if isinstance(value, str) and _SURROGATE.search(value):
        source.warn(place, "half of a surrogate pair was read as U+FFFD")
        return _SURROGATE.sub("\ufffd", value)
    return value


def _table_rows(document: dict[str, Any], wanted: Collection[str]) -> list[Row] | None:
    """The rows of an object that holds a table in another way than as a list of rows, as pandas writes it.

    None if the object is no table: it may be one row, or hold a list of rows.
    """
    members = list(document.values())
    if members and all(isinstance(each, dict) for each in members):
        return None if any(_reaches(document, path) for path in wanted) else _of_objects(document, wanted)
    if not members or not all(isinstance(each, list) and each for each in members):
        return None
    if document.keys() - {"index"} == {"columns", "data"}:
        return _of_split(document)
    has_rows = any(isinstance(each[0], dict) for each in members)
    if has_rows or len(set(map(len, members))) > 1 or (wanted and not names_found(document, wanted)):
        return None
    return [dict(zip(document, values, strict=True)) for values in zip(*members, strict=True)]


def _of_objects(document: dict[str, Row], wanted: Collection[str]) -> list[Row] | None:
    """{column: {index: value}} or {index: {column: value}}: the wanted names tell, or else the numbers."""
    first = next(iter(document.values()))
    outer, inner = (
        (names_found(keys, wanted), not all(map(str.isdigit, keys))) for keys in (document, first)
    )
    if inner > outer:
        return _indexed(list(document), list(document.values()))
    index = list(dict.fromkeys(at for each in document.values() for at in each))
    if outer == inner or not (all(map(str.isdigit, index)) or index == list(first)):
        return None
    return _indexed(index, [{name: each.get(at) for name, each in document.items()} for at in index])


def _of_split(document: dict[str, list[Any]]) -> list[Row] | None:
    names, data = list(map(str, document["columns"])), document["data"]
    index = document.get("index", range(len(data)))
    fits = all(isinstance(row, list) and len(row) == len(names) for row in data)
    if not fits or len(set(names)) < len(names) or len(index) != len(data):
        return None
    return _indexed(list(map(str, index)), [dict(zip(names, row, strict=True)) for row in data])


def _indexed(index: list[str], rows: list[Row]) -> list[Row]:
    """An index that is more than the rows' positions is kept as a column."""
    if all(label == str(at) for at, label in enumerate(index)):
        return rows
    return [{"index": label} | row for label, row in zip(index, rows, strict=True)]


def _reaches(document: dict[str, Any], path: str) -> bool:
    """Whether a dotted path such as input.text finds its value, which makes the object a row."""
    steps = path.split(".")
    if len(steps) == 1 or path in document or steps[1].isdigit():
        return False
    try:
        lookup(document, path)
    except MissingColumn:
        return False
    return True
