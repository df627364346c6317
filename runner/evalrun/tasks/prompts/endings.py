"""Where a reply ends when the model goes on, and makes up the next question from the template."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from jinja2 import nodes

from evalrun.core.requests import Episode, Generated
from evalrun.engines.stop_texts import answer_start
from evalrun.tasks import templates
from evalrun.tasks.rows.row import Row

_LONGEST = 64
# A label, a tag, a marked heading or several words. An answer may well start a line with "The" or "-".
_TELLING = re.compile(r".*[^\W\d].*[:\uff1a\]>*]|[<\[#].*[^\W\d].*|(?:\S+\s+){2}\S.*")
# A function's body up to its last line at the margin, or a closed block with more text after it.
_WHOLE_PROGRAM = re.compile(r"\A\n*[ \t]{2,}\S.*(?=\n\S)|\A\s*+```\w*\n.*?\n```(?=\s*+\S)", re.DOTALL)


@dataclass(frozen=True)
class Restart:
    """How a template starts again."""

    openings: Sequence[str]
    """Each at the start of a line."""
    cue: str
    """Its last line, such as "Answer:". Empty if that comes from the row."""
    is_led_by_the_row: bool = False

    @classmethod
    def of(cls, template: str) -> Self:
        texts = list(_texts(templates.parsed(template).body))
        before = [[line.strip() for line in text.splitlines() if line.strip()] for text, _ in texts]
        question = next((at for at, (_, shown) in enumerate(texts) if "question" in shown), 0)
        lines = [*before[question][-1:], *before[0][:1], *before[0][-1:]]
        cue = before[-1][-1] if before[-1] and _TELLING.fullmatch(before[-1][-1]) else ""
        openings = (
            line[:_LONGEST] for line in lines if _TELLING.fullmatch(line) and not cue.startswith(line)
        )
        return cls(list(dict.fromkeys(openings)), cue, is_led_by_the_row=not before[0])

    @property
    def stops(self) -> list[str]:
        return [f"\n{each}" for each in self.openings]

    @property
    def pattern(self) -> str:
        """For `ended`. Its group is the question. Without an opening, only its mark and the cue show one."""
        cue = re.escape(self.cue)
        if self.openings:
            opening = "|".join(map(re.escape, self.openings))
            return rf"\n(?:{opening})\s*+(.*+)" + (rf"(?=(?s:.){{0,4000}}?{cue})" if cue else "")
        return rf"\n(.*[?\uff1f])\s*+{cue}" if cue else ""


DEFAULT = Restart(["Question:", "Context:"], "Answer:")


def _texts(body: list[nodes.Node]) -> Iterator[tuple[str, set[str]]]:
    """The template's own text before each value, with the names in that value; then the text at its end."""
    text = ""
    for node in _in_order(body):
        if isinstance(node, nodes.TemplateData):
            text += node.data
        else:
            yield text, {each.name for each in nodes.Output([node]).find_all(nodes.Name)}
            text = ""
    yield text, set()


def _in_order(body: list[nodes.Node]) -> Iterator[nodes.Node]:
    for node in body:
        if isinstance(node, nodes.Output):
            yield from node.nodes
        elif isinstance(node, nodes.If | nodes.For):
            yield from _in_order(node.body)


def ended(reply: Generated, row: Row) -> Generated:
    """The reply up to where it had ended, where no stop text could tell."""
    if isinstance(reply, Episode) or reply.finish not in ("stop", "length") or reply.tool_calls:
        return reply
    if row.is_continued_code and reply.finish == "length" and (program := _WHOLE_PROGRAM.match(reply.text)):
        return replace(reply, text=program[0], finish="stop")
    if not row.restart or not re.search(row.restart, reply.text):
        return reply
    if (start := answer_start(reply.text, row.thinking_open)) is None:
        return reply
    for match in re.compile(row.restart).finditer(reply.text, start):
        said = reply.text[start : match.start()].strip()
        if said and not said.endswith(":") and not _is_restated(match[1], row):
            return replace(reply, text=reply.text[: match.start()], finish="stop")
    return reply


def _is_restated(question: str, row: Row) -> bool:
    """A chat model may repeat what it was asked before it answers."""
    asked = question.strip(" ?.")
    texts = (each for each in (row.columns | row.keys).values() if isinstance(each, str))
    return bool(asked) and any(asked in each for each in texts)
