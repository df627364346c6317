"""Whether a reply is JSON that fits a schema."""

import datetime
import json
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache, lru_cache, partial
from typing import Any, NoReturn

from evalrun.core.errors import InvalidRow
from evalrun.core.values import is_too_deep

_FENCED = re.compile(
    r"```[ \t]*+(?:json)?[ \t]*+\r?\n(.*?)(?:\n[ \t]*+```|```\s*+\Z)", re.DOTALL | re.IGNORECASE
)
_ALWAYS_IN_THE_LIBRARY = ("date", "ipv4", "ipv6", "regex", "uuid")
_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d:(?:[0-5]\d|60)(?:\.\d+)?(?:[Zz]|[+-](?:[01]\d|2[0-3]):[0-5]\d)"
_WIDE = "\xa0-\U0010ffff"
_POINTER = r"(?:/(?:[^~/]|~[01])*+)*+"
_SCHEME = r"[A-Za-z][A-Za-z\d+.-]*+:"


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
    return exact(schema, registry=referencing.Registry(), format_checker=_format_checker())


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


def _host(more: str = "") -> str:
    label = rf"(?!-)[A-Za-z\d{more}-]{{1,63}}+(?<!-)"
    return rf"(?=.{{1,253}}\Z){label}(?:\.{label})*+"


def _email(more: str = "") -> str:
    word = rf"[\w!#$%&'*+/=?^`{{|}}~{more}-]++"
    return rf'(?:{word}(?:\.{word})*+|"(?:[^"\\]|\\.)*+")@(?:{_host(more)}|\[[\w:.]++\])'


def _reference(more: str = "") -> str:
    part = rf"(?:[\w.~!$&'()*+,;=:@/?\[\]{more}-]|%[\dA-Fa-f]{{2}})*+"
    return rf"{part}(?:#{part})?"


_PATTERNS = {
    "time": _TIME,
    "duration": r"P(?:\d+W|(?=\d|T\d)(?:\d+Y)?(?:\d+M)?(?:\d+D)?(?:T(?=\d)(?:\d+H)?(?:\d+M)?(?:\d+S)?)?)",
    "hostname": _host(),
    "idn-hostname": _host(_WIDE),
    "email": _email(),
    "idn-email": _email(_WIDE),
    "uri": _SCHEME + _reference(),
    "uri-reference": _reference(),
    "iri": _SCHEME + _reference(_WIDE),
    "iri-reference": _reference(_WIDE),
    "uri-template": r"(?:[^{}\s\"<>\\^`|]|\{[+#./;?&]?[\w.%*:,]++\})*+",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(?:0|[1-9]\d*+)(?:#|{_POINTER})",
}


@cache
def _format_checker() -> Any:
    """JSON Schema's `format`. The library checks most formats only where a further package is installed,
    and passes them otherwise, so a score would depend on the machine.
    """
    import jsonschema

    made = jsonschema.FormatChecker(_ALWAYS_IN_THE_LIBRARY)
    checks: dict[str, Callable[[str], object]] = {"date-time": _is_date_time}
    checks |= {name: re.compile(pattern, re.ASCII).fullmatch for name, pattern in _PATTERNS.items()}
    for name, check in checks.items():
        made.checks(name, ValueError)(partial(_fits, check))
    return made


def _fits(check: Callable[[str], object], value: object) -> bool:
    """A format says nothing of a value that is no text."""
    return not isinstance(value, str) or bool(check(value))


def _is_date_time(text: str) -> object:
    return re.fullmatch(rf"\d{{4}}-\d\d-\d\d[Tt]{_TIME}", text, re.ASCII) and datetime.date.fromisoformat(
        text[:10]
    )
