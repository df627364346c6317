"""CSV and TSV. Every cell is text."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice

from evalrun.datasets import limits
from evalrun.datasets.lines import read_lines
from evalrun.datasets.source import Record, Source
from evalrun.datasets.tables import (
    HEADER_SEARCH_ROWS,
    Cells,
    header_position,
    is_blank,
    split_header,
    to_record,
)
from evalrun.errors import InvalidInput

_DELIMITERS = ",;\t"
_DELIMITER = re.compile(f"[{_DELIMITERS}]")
_QUOTED = re.compile(r'"[^"]*(?:"|\Z)')
_SPREADSHEET_ERRORS = frozenset(["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"])
_SAMPLE_LINES = 200


def read_csv(source: Source, usual_delimiter: str = ",") -> Iterator[Record]:
    lines = read_lines(source)
    top = list(islice(lines, _SAMPLE_LINES))
    delimiter, is_padded = _dialect(source, top, usual_delimiter)
    names, rows = split_header(source, _cells(source, chain(top, lines), delimiter, is_padded))
    width = 0
    for row in rows:
        # Some programs end every row with a delimiter. If only some rows do, a cell was cut in two.
        width = width or max(len(names), len(row.values))
        if len(row.values) != width or not all(map(is_blank, row.values[len(names) :])):
            raise _ragged(row, len(names), width, delimiter)
        if not _SPREADSHEET_ERRORS.isdisjoint(row.values):
            source.warn(row.place, "a cell holds a spreadsheet error such as #REF!, and was kept as text")
        yield to_record(names, row)


def read_tsv(source: Source) -> Iterator[Record]:
    return read_csv(source, "\t")


def _dialect(source: Source, top: list[str], usual_delimiter: str) -> tuple[str, bool]:
    """The delimiter, and whether a space follows it."""
    given = source.dataset.delimiter
    if given and given in '"\r\n':
        raise InvalidInput(f"dataset.delimiter cannot be {given!r}.")
    sample = _sample(source, top)
    if given or not _DELIMITER.search(sample):
        return given or usual_delimiter, False
    try:
        dialect = csv.Sniffer().sniff(sample, delimiters=_DELIMITERS)
    except csv.Error:
        raise InvalidInput(
            f"{source.name}: no comma, semicolon or tab divides all of the first rows alike. "
            "Set dataset.delimiter."
        ) from None
    return dialect.delimiter, dialect.skipinitialspace


def _sample(source: Source, top: list[str]) -> str:
    """The header, or else the first rows, without the quoted text that misleads the sniffer."""
    lines = [line for line in top if line.strip(_DELIMITERS + " \r\n")]
    if lines and not source.dataset.columns:
        split = [_DELIMITER.split(line.replace('"', "")) for line in lines[:HEADER_SEARCH_ROWS]]
        lines = [lines[header_position(split, source.wanted)]]
    return re.sub(r"[\r\n]+", "\n", _QUOTED.sub("x", "".join(lines)).replace("'", ""))


def _cells(source: Source, lines: Iterator[str], delimiter: str, is_padded: bool) -> Iterator[Cells]:
    csv.field_size_limit(limits.ROW_SIZE)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded, strict=True)
    start = 1
    try:
        for values in reader:
            yield Cells(f"{source.name} line {start}", values)
            start = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise limits.row_too_large(f"{source.name} line {start}") from None
        raise InvalidInput(
            f"{source.name} line {start}: a quoted cell does not end properly ({error}). Put quotes around "
            f'the whole cell and write each quote inside it twice (""). The delimiter was taken to be '
            f"{delimiter!r}; dataset.delimiter sets another."
        ) from None


def _ragged(row: Cells, columns: int, width: int, delimiter: str) -> InvalidInput:
    expected = (
        f"there are {columns} columns" if width in (columns, len(row.values)) else f"the first has {width}"
    )
    return InvalidInput(
        f"{row.place}: the row has {len(row.values)} cells, but {expected}. Put quotes around a cell that "
        f"holds {delimiter!r} or a line break, and remove lines that are not data. If the delimiter is not "
        f"{delimiter!r}, set dataset.delimiter."
    )
