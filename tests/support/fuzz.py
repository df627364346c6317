"""python -m tests.support.fuzz FOLDER ROUNDS [SEED]: prints how many damaged files were read and refused."""

import gzip
import io
import json
import logging
import random
import resource
import signal
import sys
import warnings
import zipfile
from pathlib import Path

import openpyxl
import pyarrow
from pyarrow import parquet

from evalrun.answers import final, letters, replies
from evalrun.core.errors import InvalidInput
from evalrun.core.requests import Generated
from evalrun.evaluators.builtin.data_analysis import actions
from evalrun.evaluators.builtin.metrics import analysis
from evalrun.evaluators.builtin.rows.reader import RowReader
from evalrun.storage import Storage
from evalrun.tasks import verdicts
from evalrun_api.evaluator import Evaluator

ROWS = [{"question": f"Which is {n}? é", "choices": '["one", "two"]', "label": "AB"[n % 2]} for n in range(4)]
PIECES = [
    *(bytes([byte]) for byte in b'\0\r\n",;[]{}\\\xff<>&'),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"\\ud800", b"NaN", b"1e999", b"null", b"9" * 5000, b"[" * 5000, b"-1"),
    *(
        b"<think>",
        b"</think>",
        b"```",
        b"\\boxed{",
        b"Final Answer:",
        b"<tool_call>",
        b"@a[",
        b"$",
        b"\\frac{",
    ),
]
REPLIES = [
    b"<think>Maybe A.</think> The answer is (B), or \\boxed{\\frac{1}{2}}. @mean[3.5]",
    b"Action: python_code_sandbox\nAction Input:\n```python\ndef f(x):\n    return 1\n```",
    b'<tool_call>{"name": "python_code_sandbox", "arguments": {"code": "1"}}</tool_call>',
    b'{"reasoning": "Because.", "judgement_result": true}',
]
CPU_SECONDS, MEMORY_BYTES = 20, 2 << 30


def mutated(chance, content):
    for _ in range(chance.randint(1, 3)):
        at, length = chance.randrange(len(content) + 1), chance.choice([0, 1, 1, 8, 10**6])
        piece = chance.choice([b"", chance.randbytes(1), chance.choice(PIECES), content[at : at + 20] * 50])
        content = content[:at] + piece + content[at + length :]
    return content


def clean_files():
    lines = "\n".join(map(json.dumps, ROWS)).encode()
    table = "question,choices,label\n" + "".join(
        f'{row["question"]},"[""one"", ""two""]",{row["label"]}\n' for row in ROWS
    )
    parquet.write_table(pyarrow.Table.from_pylist(ROWS), columnar := io.BytesIO())
    arrow_table = pyarrow.Table.from_pylist([row | {"tags": ["a", "b"]} for row in ROWS])
    with pyarrow.ipc.new_stream(stream := io.BytesIO(), arrow_table.schema) as writer:
        writer.write_table(arrow_table)
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
        packed.writestr(zipfile.ZipInfo("rows.jsonl"), lines, zipfile.ZIP_DEFLATED)
    book = openpyxl.Workbook()
    for cells in [ROWS[0].keys(), *(row.values() for row in ROWS)]:
        book.active.append(list(cells))
    book.save(sheet := io.BytesIO())
    texts = {
        "jsonl": lines,
        "json": json.dumps(ROWS).encode(),
        "csv": table.encode(),
        "tsv": table.replace(",", "\t").encode("utf-16"),
    }
    return texts | {
        "jsonl.gz": gzip.compress(lines, mtime=0),
        "parquet": columnar.getvalue(),
        "arrow": stream.getvalue(),
        "jsonl.zst": pyarrow.compress(lines, "zstd", asbytes=True),
        "zip": archive.getvalue(),
        "xlsx": sheet.getvalue(),
    }


def damaged_inside(chance, content):
    """A workbook's checksums would otherwise catch it all."""
    with zipfile.ZipFile(io.BytesIO(content)) as clean, zipfile.ZipFile(packed := io.BytesIO(), "w") as book:
        victim = chance.choice([name for name in clean.namelist() if name.startswith("xl/")])
        for name in clean.namelist():
            book.writestr(name, mutated(chance, clean.read(name)) if name == victim else clean.read(name))
    return packed.getvalue()


def is_read(path):
    evaluator = Evaluator.model_validate(
        {"label": "a", "evalType": "key3_q_choices_a", "dataset": {"uri": str(path)}}
    )
    try:
        return bool(list(RowReader(Storage(), evaluator).rows()))
    except InvalidInput:
        return False


def parse(text):
    answer = replies.read(Generated(text)).answer
    actions.in_text(answer)
    actions.in_calls(answer, ())
    verdicts.parse(answer)
    letters.read_letters(answer, ["one", "two"])
    letters.read_letter(answer, ["one", "two"])
    final.declared_answer(answer)
    analysis.read_answers(answer)


def main(folder, rounds, seed="0"):
    logging.disable()
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    chance, files, outcomes = random.Random(seed), clean_files(), []
    for _ in range(int(rounds)):
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # its signal ends the process
        for suffix, content in files.items():
            damage = chance.choice([mutated, damaged_inside]) if suffix == "xlsx" else mutated
            (path := Path(folder, f"rows.{suffix}")).write_bytes(damage(chance, content))
            outcomes.append(is_read(path))
        for reply in REPLIES:
            parse(mutated(chance, reply).decode(errors="replace"))
    print(sum(outcomes), len(outcomes) - sum(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
