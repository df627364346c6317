"""Whether a reply is JSON that fits a schema."""

import json
import re
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Any, NoReturn

from evalrun.answers import formats
from evalrun.core.errors import InvalidRow
from evalrun.core.values import is_too_deep

_FENCED = re.compile(
    r"```[ \t]*+(?:json)?[ \t]*+\r?\n(.*?)(?:\n[ \t]*+```|```\s*+\Z)", re.DOTALL | re.IGNORECASE
)


def read(reply: str) -> Any:
    """The whole reply, or else its last fenced block. Raises ValueError if that is not JSON."""
    try:
        return _strict(reply)
    except ValueError:
        if not (blocks := _FENCED.findall(reply)):
            raise
    return _strict(blocks[-1])


def violation(value: Any, schema: str) -> str | None:
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    try:
        error = best_match(validator(schema).iter_errors(value))
    except (Unresolvable, RecursionError, re.error) as cause:
        raise InvalidRow("invalid_schema", f"the schema cannot be applied: {cause!r:.200}") from cause
    return error and f"{error.json_path}: {error.message:.300}"


@lru_cache(maxsize=256)
def validator(text: str) -> Any:
    """Of the draft that $schema names, or else the latest. A $ref is never fetched."""
    import jsonschema
    import referencing

    schema = json.loads(text)
    is_named = isinstance(schema, dict) and isinstance(schema.get("$schema"), str)
    kind = jsonschema.validators.validator_for(schema if is_named else {}, jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise InvalidRow(
            "invalid_schema", f"in the schema at {error.json_path}: {error.message:.200}"
        ) from error
    if is_named:
        del schema["$schema"]  # or else a $ref to the root would go back to the library's own class
    exact = jsonschema.validators.extend(kind, {"multipleOf": _multiple_of})  # type: ignore[no-untyped-call]
    return exact(schema, registry=referencing.Registry(), format_checker=formats.checker())


def _multiple_of(checking: Any, step: float, value: Any, schema: Any) -> Iterator[Exception]:
    """As the numbers are written: among floats, 19.99 is no multiple of 0.01, and 10**310 overflows."""
    import jsonschema

    if checking.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value!r:.80} is not a multiple of {step}")


def _strict(text: str) -> Any:
    try:
        value = json.loads(text, parse_constant=_refuse, parse_float=_finite)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    if is_too_deep([value]):
        raise ValueError("it is nested too deeply")
    return value


def _finite(text: str) -> float:
    return _refuse(text) if abs(number := float(text)) == float("inf") else number


def _refuse(text: str) -> NoReturn:
    raise ValueError(f"{text:.40} is no JSON number")
