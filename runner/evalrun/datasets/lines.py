"""The lines of a text file."""

import codecs
import math
from collections.abc import Generator

import charset_normalizer

from evalrun.core.errors import InvalidInput
from evalrun.datasets import limits
from evalrun.datasets.source import DataFile

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MOST_CHAOS = 0.5
_SAMPLE_SIZE = 2**16
_FIX = "Save it as UTF-8, or set dataset.encoding (such as cp1252, cp1251, gbk or shift_jis)."


def read_lines(source: DataFile, longest: int = 0) -> Generator[str, None, None]:
    """Line ends stay as they are, and a byte-order mark is passed over."""
    longest, encoding = longest or limits.ROW_SIZE, source.dataset.encoding or _encoding(source)
    try:
        file = source.path.open(encoding=encoding, newline="")
    except LookupError:
        raise InvalidInput(f"dataset.encoding {encoding!r} is not a known text encoding. {_FIX}") from None
    with file:
        number = 1
        try:
            line = file.readline(longest + 1).removeprefix("\ufeff")
            while line:
                if len(line) > longest:
                    raise limits.row_too_large(f"{source.name} line {number}")
                yield line
                line, number = file.readline(longest + 1), number + 1
        except UnicodeError as error:
            place = f"{source.name} line {number + _lines_before(error)}"
            raise InvalidInput(f"{place} is not {file.encoding} text. {_FIX}") from None


def _lines_before(error: UnicodeError) -> int:
    """Text is decoded a block ahead of the line that is being read."""
    return error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0


def _encoding(source: DataFile) -> str:
    match = charset_normalizer.from_bytes(_sample(source), cp_isolation=_ENCODINGS, threshold=math.inf).best()
    if match is None or (not match.bom and match.chaos >= _MOST_CHAOS):
        raise InvalidInput(f"{source.name} is not UTF-8, UTF-16 or Windows-1252 text. {_FIX}")
    if match.encoding == "cp1252":
        source.warn(source.name, "read as Windows-1252; set dataset.encoding if it is something else")
    return match.encoding


def _sample(source: DataFile) -> bytes:
    """The first block that says anything about the encoding, ending on a whole character.

    The mark before it makes valid UTF-8 count as UTF-8. Unmarked, signs such as ∫ pass for Windows-1252.
    """
    with source.path.open("rb") as file:
        while block := file.read(_SAMPLE_SIZE):
            if file.tell() == len(block) and block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                return block[:4]
            if not block.isascii():
                return codecs.BOM_UTF8 + block + file.readline(limits.ROW_SIZE)
    return b""
