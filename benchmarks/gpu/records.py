"""What a part of the check reports, and the tables that are made of it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

BASELINE = "batched transformers"


@dataclass(frozen=True)
class Machine:
    gpus: int
    description: str


@dataclass(frozen=True)
class Check:
    name: str
    result: Literal["passed", "FAILED", "skipped"]
    finding: str


@dataclass(frozen=True)
class Timing:
    task: str
    rows: int
    tool: str
    seconds: float
    tokens: int
    """Tokens that went through the model, padding included."""
    agrees: bool


Record = Machine | Check | Timing
_KINDS = {kind.__name__: kind for kind in (Machine, Check, Timing)}


def dumps(record: Record) -> str:
    return json.dumps([type(record).__name__, asdict(record)])


def loads(line: str) -> Record:
    kind, fields = json.loads(line)
    return _KINDS[kind](**fields)


def failures(records: Sequence[Record]) -> list[Check]:
    return [each for each in records if isinstance(each, Check) and each.result == "FAILED"]


def report(records: Sequence[Record]) -> str:
    """Markdown, to be pasted into docs/evidence/performance.md."""
    blocks = [each.description for each in records if isinstance(each, Machine)]
    checks = [(each.name, each.result, each.finding) for each in records if isinstance(each, Check)]
    blocks.append(_table(("Check", "Result", "Finding"), checks))
    if timings := [each for each in records if isinstance(each, Timing)]:
        header = ("Task", "Rows", "Tool", "Seconds", "Tokens computed", f"Times as fast as {BASELINE}")
        ordered = sorted(timings, key=lambda timing: timing.task)
        blocks.append(_table(header, [_timing_row(timing, timings) for timing in ordered]))
    return "\n\n".join(blocks)


def _timing_row(timing: Timing, timings: Sequence[Timing]) -> tuple[str, ...]:
    bases = [each for each in timings if (each.task, each.tool) == (timing.task, BASELINE) and each.agrees]
    if not timing.agrees:
        ratio = "wrong answers"
    else:
        ratio = f"{bases[0].seconds / timing.seconds:.1f}" if bases else "no baseline"
    return timing.task, f"{timing.rows:,}", timing.tool, f"{timing.seconds:.2f}", f"{timing.tokens:,}", ratio


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [
        " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) for row in (header, *rows)
    ]
    return "\n".join([f"| {lines[0]} |", "|---" * len(header) + "|", *(f"| {line} |" for line in lines[1:])])
