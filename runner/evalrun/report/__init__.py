"""A result as HTML. The viewer draws its pages with the same parts."""

import json
from collections.abc import Mapping
from typing import Any

import jinja2

from evalrun.report.cards import Card
from evalrun.results import wording
from evalrun_api.summary import Summary


def environment(*packages: str) -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (*packages, __name__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters |= {
        "number": wording.number,
        "doubts": wording.doubts,
        "subject": wording.subject,
        "text": _text,
        "moment": lambda utc: f"{utc[:10]} {utc[11:19]} UTC",
    }
    return made


def page(summary: Summary, misses: Mapping[str, list[Card]]) -> bytes:
    html = environment().get_template("report.html").render(summary=summary, misses=misses)
    return html.encode(errors="backslashreplace")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
