"""A result as HTML. The viewer draws its pages with the same parts."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import IO, Any, Self

import jinja2
from markupsafe import Markup

from evalrun.core.warnings import warn
from evalrun.results import formatting
from evalrun.results.report import cards
from evalrun_api.provenance import EvaluatorProvenance
from evalrun_api.summary import Summary


@dataclass(frozen=True)
class Limits:
    """How much of each thing a page shows. What it leaves out, it counts."""

    characters: int = sys.maxsize
    """Of one text. A list of texts, such as a row's samples, may take four times as many."""
    rows: int = sys.maxsize
    """Of one table, and of one evaluator's wrong rows."""

    def halved(self) -> Self:
        return type(self)(self.characters // 2, self.rows // 2)

    def text(self, value: Any) -> str:
        """The middle goes, since an answer stands at the end."""
        text = _as_text(value)
        if len(text) <= self.characters:
            return text
        kept = self.characters // 2
        gap = Markup('{}<i class="soft"> [{:,} characters left out] </i>{}')
        return gap.format(text[:kept], len(text) - 2 * kept, text[len(text) - kept :])

    def first(self, items: Iterable[Any]) -> list[Any]:
        shown, room = [], 4 * self.characters
        for item in items:
            if room <= 0:
                break
            shown.append(item)
            room -= min(self.characters, 20 + len(_as_text(item)))
        return shown


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


MOST_BYTES = 2_000_000
_MISSES_SHOWN, _BYTES_FOR_MISSES = 20, 1_200_000
_IN_A_CARD, _AT_FIRST = Limits(characters=3000), Limits(characters=2**15, rows=2**11)


def environment(*packages: str) -> jinja2.Environment:
    """Its pages show everything, unless they are given `limits`."""
    made = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (*packages, __name__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.globals["limits"] = Limits()
    made.filters |= {
        "number": formatting.number,
        "p_value": formatting.p_value,
        "doubts": formatting.doubts,
        "subject": formatting.subject,
        "text": jinja2.pass_context(lambda context, value: context["limits"].text(value)),
        "moment": lambda utc: f"{utc[:10]} {utc[11:19]} UTC",
    }
    return made


@dataclass
class _Rows:
    count: int = 0
    drawn: list[Markup] = field(default_factory=list)
    places: list[tuple[int, int, Sequence[str]]] = field(default_factory=list)


@dataclass
class Misses:
    """One evaluator's rows that lost points or are invalid."""

    wrong: _Rows = field(default_factory=_Rows)
    unanswered: _Rows = field(default_factory=_Rows)

    def add(
        self, line: int, start: int, choices: Sequence[str] = (), marks: Sequence[str] = ("wrong",)
    ) -> None:
        """`start` is where the row's line begins in samples.jsonl. `marks` are from `cards.marks`."""
        rows = self.wrong if marks[0] in cards.MISSES else self.unanswered
        rows.count += 1
        if len(rows.places) < _MISSES_SHOWN:
            rows.places.append((line, start, choices))

    def draw(self, samples: IO[bytes], described: EvaluatorProvenance, evaluators: int) -> None:
        """As many of the first as fit into the evaluator's share of the page."""
        kinds = [rows for rows in (self.wrong, self.unanswered) if rows.count]
        for rows in kinds:
            room = _BYTES_FOR_MISSES // (evaluators * len(kinds))
            for line, start, choices in rows.places:
                samples.seek(start)
                html = _card(line, samples.readline(), described, choices)
                if (room := room - len(_encoded(html))) < 0:
                    break
                rows.drawn.append(html)


def page(summary: Summary, misses: Mapping[str, Misses]) -> bytes:
    template, limits = _own_environment().get_template("report.html"), _AT_FIRST
    while True:
        html = _encoded(template.render(summary=summary, misses=misses, limits=limits))
        if len(html) < MOST_BYTES or not limits.rows:
            return html
        limits = limits.halved()


def _card(line: int, sample: bytes, described: EvaluatorProvenance, choices: Sequence[str]) -> Markup:
    try:
        parts: Any = _own_environment().get_template("parts.html").make_module({"limits": _IN_A_CARD})
        return Markup(parts.sample(cards.card(line, json.loads(sample), described, choices)))
    except Exception as error:  # a row may hold anything, and must not cost the result
        warn(f"The report cannot show row {line}: {error!r}")
        return Markup('<p class="note">Row {} could not be shown. It is in samples.jsonl.</p>').format(line)


@cache
def _own_environment() -> jinja2.Environment:
    """Compiling the parts takes longer than drawing them."""
    return environment()


def _encoded(html: str) -> bytes:
    return html.encode(errors="backslashreplace")
