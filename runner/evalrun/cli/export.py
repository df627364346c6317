"""`evalrun export`."""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import IO

from evalrun.core.errors import InvalidInput
from evalrun.launch import result_names
from evalrun.results import ci_formats, reader, stored, tables
from evalrun.storage import Storage

_BY_SUFFIX = {".csv": "csv", ".parquet": "parquet", ".xml": "junit", ".md": "markdown"}


def main(
    result: str,
    format: str | None,
    output: Path | None,
    evaluator: str | None,
    scores: bool,
    name: str | None = None,
) -> int:
    kind = format or (_BY_SUFFIX.get(output.suffix.lower()) if output else "markdown")
    if not kind:
        raise InvalidInput(f"Give --format, or end the file's name in {', '.join(_BY_SUFFIX)}.")
    if kind == "parquet" and not output and sys.stdout.isatty():
        raise InvalidInput("Parquet is not text. Name a file with -o.")
    storage = Storage()
    loaded = stored.one(result_names.results(storage, result), name)
    # Written aside first, so that a failure leaves an earlier export whole.
    with tempfile.TemporaryFile() as file:
        _write(storage, loaded, kind, evaluator, scores, file)
        file.seek(0)
        if output:
            with output.open("wb") as target:
                shutil.copyfileobj(file, target)
        else:
            shutil.copyfileobj(file, sys.stdout.buffer)
    return 0


def _write(
    storage: Storage, result: reader.Result, kind: str, label: str | None, scores: bool, file: IO[bytes]
) -> None:
    if kind in ("junit", "markdown"):
        file.write((ci_formats.junit if kind == "junit" else ci_formats.markdown)(result.summary).encode())
        return
    write = tables.write_csv if kind == "csv" else tables.write_parquet
    if scores:
        write(partial(tables.score_rows, result.summary), file)
    else:
        write(partial(reader.samples, storage, result, result.label(label)), file)
