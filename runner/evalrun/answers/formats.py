"""JSON Schema's `format`. The library checks most formats only where a further package is installed, and
passes them otherwise, so a score would depend on the machine."""

import datetime
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

_ALWAYS_IN_THE_LIBRARY = ("date", "ipv4", "ipv6", "regex", "uuid")
_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d:(?:[0-5]\d|60)(?:\.\d+)?(?:[Zz]|[+-](?:[01]\d|2[0-3]):[0-5]\d)"
_WIDE = "\xa0-\U0010ffff"
_POINTER = r"(?:/(?:[^~/]|~[01])*+)*+"
_SCHEME = r"[A-Za-z][A-Za-z\d+.-]*+:"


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
def checker() -> Any:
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
