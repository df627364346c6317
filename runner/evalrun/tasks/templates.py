"""Users' Jinja templates, sandboxed. A row's text is data in them, and is never rendered again."""

import difflib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.core.hashing import digest

_ENVIRONMENT = ImmutableSandboxedEnvironment(
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    finalize=lambda value: "" if value is None else value,
)


def _shuffled(items: list[Any], seed: Any) -> list[Any]:
    """The order depends on the seed and the length alone, so two lists can be shuffled alike."""
    return [items[index] for index in sorted(range(len(items)), key=lambda index: digest([seed, index]))]


_ENVIRONMENT.filters["shuffled"] = _shuffled
_ENVIRONMENT.filters["without_brackets"] = lambda text: re.sub(r"\[[^\]\n]{0,200}\]", "", text)


def variables_in(text: str, field: str) -> set[str]:
    """The names that a template reads, `row["some column"]` included. Refuses a broken template."""
    try:
        _compiled(text)
    except jinja2.TemplateSyntaxError as error:
        message = f"The prompt's {field} is broken at its line {error.lineno}: {error.message}"
        raise InvalidInput(message, "BadTemplate") from error
    names = meta.find_undeclared_variables(parsed(text))
    if field == "template" and text and not names:
        message = (
            "prompt.template uses nothing from the row, so all prompts would be equal. Write {{ question }}."
        )
        raise InvalidInput(message, "BadTemplate")
    return names | {
        quoted or plain for _, quoted, plain in re.findall(r"""\brow(?:\[(["'])(.+?)\1\]|\.(\w+))""", text)
    }


def parsed(text: str) -> nodes.Template:
    return _ENVIRONMENT.parse(text)


def render(text: str, variables: Mapping[str, Any]) -> str:
    with _as_a_bad_row(variables):
        return _compiled(text).render(variables)


def evaluate(expression: str, columns: Mapping[str, Any]) -> Any:
    compute, variables = _compiled_expression(expression), {"row": columns, **columns}
    with _as_a_bad_row(variables):
        value = compute(variables)
        # An undefined name raises only when it is used, and a filter may have left a generator.
        return json.loads(json.dumps(value, default=list))


@contextmanager
def _as_a_bad_row(variables: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except jinja2.UndefinedError as error:
        missing = re.match(r"'(\w+)' is undefined", str(error))
        near = difflib.get_close_matches(missing[1], list(variables), n=1) if missing else []
        advice = f"did you mean {near[0]}?" if near else f"it can use {', '.join(variables)}"
        raise InvalidRow("template_error", f"in the template, {error}; {advice}") from error
    except Exception as error:  # a template can raise whatever Python can
        raise InvalidRow("template_error", f"the template failed: {error}") from error


@lru_cache(maxsize=1024)
def _compiled(text: str) -> jinja2.Template:
    return _ENVIRONMENT.from_string(text)


@lru_cache(maxsize=1024)
def _compiled_expression(text: str) -> Callable[[Mapping[str, Any]], Any]:
    try:
        return _ENVIRONMENT.compile_expression(text, undefined_to_none=False)
    except jinja2.TemplateSyntaxError as error:
        message = f"dataset.derive: {text!r:.80} is broken: {error.message}. Write it without braces."
        raise InvalidInput(message, "BadTemplate") from error
