"""Comparing replies as text: SQuAD's two measures, keywords and regular expressions."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import regex

from evalrun.answers.characters import standard
from evalrun.answers.final import declared_answer, gold_answer
from evalrun.answers.match import Match
from evalrun.core.errors import InvalidRow
from evalrun.core.turn_markers import without_box_markers
from evalrun.core.values import plain_number

TIMEOUT = "regex_timeout"
REGEX_SECONDS = 2.0
# Unicode files these four under punctuation, but they are units.
_PUNCTUATION = regex.compile(rf"(?![‰‱′″])[\p{{P}}{re.escape(string.punctuation)}]")
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_SPACED_LETTER = rf"[^\W{_UNSPACED}]"
_UNSPACED_CHARACTER = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}ー]\p{M}*+")
_NUMBER = re.compile(r"(?<![\w.])-?\.?\d++(?:[./:]\d++)*+")
_THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}\b)")


def exact_match(reply: str, golds: Sequence[str]) -> Match:
    """SQuAD's exact match, of the reply or of the answer that it declares, with any gold.

    Unlike in SQuAD, numbers keep their sign and point (-6 is not 6), and a gold such as "A" is not empty.
    """
    if not without_box_markers(reply).strip():
        return Match(None, False)
    forms = _forms(reply)
    wanted = [_exact_form(form) for gold in golds for form in (gold, gold_answer(gold))]
    right = next((form for form in forms if _exact_form(form) in wanted), None)
    return Match(right or forms[0], right is not None)


def token_f1(reply: str, golds: Sequence[str]) -> float:
    """SQuAD's F1 of words, against the gold that fits best. Chinese, Japanese and Thai go by character."""
    answers = [_tokens(form) for form in _forms(reply)]
    return max((_f1(answer, _tokens(gold_answer(gold))) for gold in golds for answer in answers), default=0.0)


def _forms(reply: str) -> list[str]:
    declared, whole = declared_answer(standard(reply)), without_box_markers(reply).strip()
    return [declared, whole] if declared else [whole]


def _lowered(text: str) -> str:
    lowered = unicodedata.normalize("NFKC", standard(without_box_markers(text))).casefold()
    # The Turkish İ folds to an i with a second dot.
    return lowered.replace("−", "-").replace("–", "-").replace("i\u0307", "i")


def _tokens(text: str) -> list[str]:
    bare = _UNSPACED_CHARACTER.sub(r" \g<0> ", _PUNCTUATION.sub("", plain_number(_lowered(text))))
    return _ARTICLES.sub(" ", bare).split() or bare.split() or text.split()


def _exact_form(text: str) -> tuple[list[str], list[str]]:
    return _tokens(text), _NUMBER.findall(_THOUSANDS_COMMA.sub("", plain_number(_lowered(text))))


def _f1(answer: list[str], gold: list[str]) -> float:
    shared = (Counter(answer) & Counter(gold)).total()
    return 2 * shared / (len(answer) + len(gold)) if shared else 0.0


def keywords_found(reply: str, keywords: Sequence[str]) -> list[str]:
    """Those that occur as whole words, in any letter case: "cat" is not in "category", nor 5 in 1.5."""
    text = " ".join(_lowered(reply).split())
    return [keyword for keyword in keywords if keyword.strip() and _keyword_pattern(keyword).search(text)]


@lru_cache(maxsize=4096)
def _keyword_pattern(keyword: str) -> regex.Pattern[str]:
    """In `regex`, unlike in `re`, a vowel sign is part of its word."""
    word = " ".join(_lowered(keyword).split())
    before = f"(?<!{_SPACED_LETTER})" if regex.match(_SPACED_LETTER, word[:1]) else ""
    after = f"(?!{_SPACED_LETTER})" if regex.match(_SPACED_LETTER, word[-1:]) else ""
    before += r"(?<!\d[.,])" if word[:1].isdigit() else ""
    after += r"(?![.,]\d)" if word[-1:].isdigit() else ""
    return regex.compile(f"{before}(?:{regex.escape(word)}|{regex.escape(plain_number(word))}){after}")


def check_pattern(pattern: str) -> None:
    _compiled(pattern)


def matches(reply: str, pattern: str) -> bool:
    """Whether the pattern occurs anywhere in the reply."""
    reply = _as_searched(reply, pattern)
    try:
        return _compiled(pattern).search(reply, timeout=REGEX_SECONDS) is not None
    except TimeoutError:
        raise _too_slow(pattern) from None


def extract(reply: str, pattern: str) -> str | None:
    """The last match that is not empty; of a pattern with groups, the first group that took part."""
    reply = _as_searched(reply, pattern)
    try:
        found = [_captured(match) for match in _compiled(pattern).finditer(reply, timeout=REGEX_SECONDS)]
    except TimeoutError:
        raise _too_slow(pattern) from None
    return next(filter(None, reversed(found)), None)


def _as_searched(reply: str, pattern: str) -> str:
    """Box markers are tokens and no text, unless the pattern looks for them."""
    return reply if "_of_box" in pattern else without_box_markers(reply)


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
        TIMEOUT,
        f"the pattern {pattern[:200]!r} took over {REGEX_SECONDS:g} s; avoid nested repeats such as (a+)+",
    )
