"""Comparing replies as text: SQuAD's two measures, keywords and regular expressions."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import regex

from evalrun.answers.final import declared_answer, gold_answer
from evalrun.answers.match import Match
from evalrun.errors import InvalidRow

REGEX_SECONDS = 2.0
_PUNCTUATION = str.maketrans("", "", string.punctuation + "’‘“”。，！？、")
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_SPACED_LETTER = rf"[^\W{_UNSPACED}]"
_HAN = re.compile("[\u3400-\u9fff]")
_NUMBER = re.compile(r"(?<![\w.])-?\.?\d++(?:[./:]\d++)*+")
_THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}\b)")


def exact_match(reply: str, golds: Sequence[str]) -> Match:
    """SQuAD's exact match, of the reply or of the answer that it declares, with any gold.

    Unlike in SQuAD, numbers keep their sign and point (-6 is not 6), and a gold such as "A" is not empty.
    """
    if not reply.strip():
        return Match(None, False)
    forms = _forms(reply)
    wanted = [_exact_form(form) for gold in golds for form in (gold, gold_answer(gold))]
    right = next((form for form in forms if _exact_form(form) in wanted), None)
    return Match(right or forms[0], right is not None)


def token_f1(reply: str, golds: Sequence[str]) -> float:
    """SQuAD's F1 of words, against the gold that fits best. Each Chinese character is a word."""
    answers = [_tokens(form) for form in _forms(reply)]
    return max((_f1(answer, _tokens(gold_answer(gold))) for gold in golds for answer in answers), default=0.0)


def _forms(reply: str) -> list[str]:
    declared = declared_answer(reply)
    return [declared, reply.strip()] if declared else [reply.strip()]


def _lowered(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("−", "-").replace("–", "-")


def _tokens(text: str) -> list[str]:
    bare = _HAN.sub(r" \g<0> ", _lowered(text).translate(_PUNCTUATION))
    return _ARTICLES.sub(" ", bare).split() or bare.split() or text.split()


def _exact_form(text: str) -> tuple[list[str], list[str]]:
    return _tokens(text), _NUMBER.findall(_THOUSANDS_COMMA.sub("", _lowered(text)))


def _f1(answer: list[str], gold: list[str]) -> float:
    shared = (Counter(answer) & Counter(gold)).total()
    return 2 * shared / (len(answer) + len(gold)) if shared else 0.0


def keywords_found(reply: str, keywords: Sequence[str]) -> list[str]:
    """Those that occur as whole words, in any letter case: "cat" is not in "category", nor 5 in 1.5."""
    text = " ".join(_lowered(reply).split())
    return [keyword for keyword in keywords if keyword.strip() and _keyword_pattern(keyword).search(text)]


@lru_cache(maxsize=4096)
def _keyword_pattern(keyword: str) -> re.Pattern[str]:
    word = " ".join(_lowered(keyword).split())
    before = f"(?<!{_SPACED_LETTER})" if re.match(_SPACED_LETTER, word[:1]) else ""
    after = f"(?!{_SPACED_LETTER})" if re.match(_SPACED_LETTER, word[-1:]) else ""
    before += r"(?<!\d[.,])" if word[:1].isdigit() else ""
    after += r"(?![.,]\d)" if word[-1:].isdigit() else ""
    return re.compile(before + re.escape(word) + after)


def check_pattern(pattern: str) -> None:
    _compiled(pattern)


def matches(reply: str, pattern: str) -> bool:
    """Whether the pattern occurs anywhere in the reply."""
    try:
        return _compiled(pattern).search(reply, timeout=REGEX_SECONDS) is not None
    except TimeoutError:
        raise _too_slow(pattern) from None


def extract(reply: str, pattern: str) -> str | None:
    """The last match that is not empty; of a pattern with groups, the first group that took part."""
    try:
        found = [_captured(match) for match in _compiled(pattern).finditer(reply, timeout=REGEX_SECONDS)]
    except TimeoutError:
        raise _too_slow(pattern) from None
    return next(filter(None, reversed(found)), None)


def _captured(match: regex.Match[str]) -> str | None:
    return (
        next((group for group in match.groups() if group is not None), None) if match.groups() else match[0]
    )


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> regex.Pattern[str]:
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
        raise InvalidRow(
            "invalid_pattern", f"{pattern[:200]!r} is not a regular expression: {error}"
        ) from None


def _too_slow(pattern: str) -> InvalidRow:
    return InvalidRow(
        "regex_timeout",
        f"the pattern {pattern[:200]!r} took over {REGEX_SECONDS:g} s; avoid nested repeats such as (a+)+",
    )
