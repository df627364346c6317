"""Applying a Hugging Face chat template without transformers.

Prepare renders every prompt itself, so a broken template fails in seconds on the slim image, and a
request's key covers the exact text that the model sees.
"""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evalrun.errors import InvalidInput, InvalidRow
from evalrun.requests import Message
from evalrun_api.base import Record

# A template that printed today's date would give every day its own prompts and scores.
FIXED_CLOCK = datetime(2025, 1, 1, 12)
_TRAINING_MARK = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")


class ChatTemplate(Record):
    text: str
    variables: dict[str, Any]
    """The tokenizer's special tokens and the spec's chatTemplateArgs."""

    def render(self, messages: list[Message], tools: Sequence[Message] = ()) -> str:
        template = _compiled(self.text)
        try:
            return template.render(
                {"tools": list(tools) or None, "documents": None, "add_generation_prompt": True}
                | self.variables,
                messages=messages,
            )
        except Exception as error:  # a template can raise whatever Python can
            raise InvalidRow("template_error", f"the chat template refused the prompt: {error}") from error


def own_template(tokenizer_settings: dict[str, Any]) -> str | None:
    template = tokenizer_settings.get("chat_template")
    if isinstance(template, list):
        return next((named["template"] for named in template if named["name"] == "default"), None)
    return template or None


def special_tokens(tokenizer_settings: dict[str, Any]) -> dict[str, str]:
    tokens = {name: token for name, token in tokenizer_settings.items() if name.endswith("_token")}
    texts = {
        name: token.get("content") if isinstance(token, dict) else token for name, token in tokens.items()
    }
    return {name: text for name, text in texts.items() if isinstance(text, str)}


@cache
def _compiled(text: str) -> jinja2.Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=FIXED_CLOCK.strftime)
    try:
        return environment.from_string(_TRAINING_MARK.sub(r"\1\2with\3", text))
    except jinja2.TemplateSyntaxError as error:
        message = f"The chat template is broken at its line {error.lineno}: {error.message}"
        raise InvalidInput(message, "BadTemplate") from error


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
