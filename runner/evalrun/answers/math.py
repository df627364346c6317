"""Whether a reply's final answer equals a gold, as mathematics or as words.

One answer is read from a reply, in the way that suits the gold's kind, and all of it is compared.
"""

import re
from collections.abc import Sequence
from decimal import Decimal

from evalrun.answers import final, prose
from evalrun.answers.formulas import FUNCTIONS, Formula, find_formulas, with_unit, without_markup
from evalrun.answers.letters import read_letter
from evalrun.answers.match import Match
from evalrun.answers.numbers import Quantity, read_quantity, same_quantity

_OPTION = re.compile(r"\(([A-Z])\)|([A-Z])")
_DELIMITERS = re.compile(r"(?<!\\)\$|(?<!\\)\\[()\[\]]|\\(?:left|right)(?![a-z])|\\displaystyle")
_OPERATION = re.compile(rf"[\\^=<>√π²³]|[\w)] ?[+*] ?[\w(]|\b(?:{FUNCTIONS})\b ?[(\dx]|\d ?pi\b|\bpi/")
_WORD = re.compile(
    r"(?<![^\W_])[^\W\d_]{2}|[A-Z]\d+[A-Z]|[\u0400-\uffff]"
    r"|\d(?:st|nd|rd|th)\b|\b[a-zA-Z]\.[a-zA-Z]\."
)
_NAME_AFTER_NUMBER = re.compile(r"\d [A-Z][A-Za-z]")
_DATE_OR_TIME = re.compile(r"\d++(?:[-–]\d++)++|\d++(?:[/.]\d++){2,}+|\d\d?(?::\d\d){1,2}")
_CONJUNCTION = re.compile(r",? (?:and|or) ")
_EQUALS = re.compile(r"(?<![<>!])=|≈|\\approx")
_VARIABLE = re.compile(r"\\?[^\W\d_]+(?:_\{?\w+\}?)?'*(?:\([a-z, ]+\))?")
_ALTERNATIVE = re.compile(r"(?: [a-z]+)?,? (?:or|or maybe|to) |或者?")
_ENUMERATION = re.compile(r", ?|,? and |[和、，]")
_DENIED = re.compile(r"(?:\bnot|n't|rather than|instead of)(?: be| equal)? \Z")
_READ_FROM_THE_END = 4000
_ALL_LETTERS = [""] * 26


def judge_math(reply: str, golds: Sequence[str]) -> Match:
    """Right if the answer equals any gold. This can take for ever: call it in a process that can be killed."""
    first = Match(None, False)
    for gold in golds if reply.strip() else ():
        answer = final.gold_answer(gold)
        is_verbatim = reply.strip() in (answer, gold.strip())
        match = Match(answer, True) if is_verbatim else _judge(reply.strip(), answer)
        if match.correct:
            return match
        first = first if first.answer else match
    return first


def same_answer(a: str, b: str) -> bool:
    """Whether two answers that `judge_math` read count as one vote."""
    a, b = _bare(a), _bare(b)
    if a == b:
        return True
    if (_is_words(a) or _is_words(b)) and not (read_quantity(a) and read_quantity(b)):
        return prose.same_words(a, b)
    return _same_mathematics(a, b) or _same_mathematics(b, a)


def _judge(reply: str, gold: str) -> Match:
    gold = _bare(gold)
    if option := _OPTION.fullmatch(prose.unwrap_text(gold).strip()):
        index = read_letter(reply, _ALL_LETTERS)
        if index is not None:
            return Match(letter := chr(ord("A") + index), letter in option.groups())
    if option or _is_words(gold):
        return _judge_words(reply, gold)
    if prose.fold(_bare(reply)) == prose.fold(gold):
        return Match(reply, True)
    answer = _read_mathematics(reply, is_list=_is_list(gold))
    return Match(answer, answer is not None and _same_mathematics(gold, _bare(answer)))


def _bare(formula: str) -> str:
    return _DELIMITERS.sub("", formula).strip().removesuffix(".").strip()


def _is_words(gold: str) -> bool:
    """Words must not reach the library, where "listen" equals "silent" as a product of letters."""
    text = prose.unwrap_text(gold)
    if read_quantity(gold) and not _NAME_AFTER_NUMBER.search(text):
        return text.isalpha()
    return not _OPERATION.search(text) and bool(
        _WORD.search(text) or not any(map(str.isalnum, text)) or "+" in text[-1:]
    )


def _is_list(gold: str) -> bool:
    return bool(re.search(r",| and | or |\\pm", gold)) and not read_quantity(gold)


def _judge_words(reply: str, gold: str) -> Match:
    declared = final.last_declaration(reply)
    readings = [
        _bare(each) for each in prose.readings(declared.answer if declared else prose.statement(reply))
    ]
    number = read_quantity(gold) if gold.isalpha() else None
    for reading in [*readings, reply]:
        if prose.same_words(reading, gold) or (number and number == read_quantity(reading)):
            return Match(reading, True)
    return Match(readings[0] or None, False)


def _read_mathematics(reply: str, is_list: bool) -> str | None:
    """A box; else the formula that a declaration starts with; else the last formula."""
    declared = final.last_declaration(reply)
    if declared and declared.is_boxed:
        return declared.answer
    said = without_markup(declared.answer if declared else reply[-_READ_FROM_THE_END:]).strip()
    if read_quantity(said):
        return said
    if declared:
        said = prose.without_aside(said)
        formulas = _joined(said, is_list=True)
        is_working = _EQUALS.search(said) and not _VARIABLE.fullmatch(_bare(_EQUALS.split(said)[0]))
        if formulas and formulas[0].start == 0 and (is_list or not is_working):
            return _spelled(said, formulas[0])
        said = without_markup(reply[declared.start :][-_READ_FROM_THE_END:])
    return _last_formula(said, is_list)


def _last_formula(text: str, is_list: bool) -> str | None:
    everything = _joined(text, is_list=True)
    if len(everything) == 1 and everything[0].start == 0:
        return _spelled(text, everything[0])
    formulas = [each for each in _joined(text, is_list) if not _DENIED.search(text[: each.start][-30:])]
    # A letter by itself, as in "the value of x", is an answer only where there is nothing else.
    fuller = [each for each in formulas if not _bare(text[each.start : each.end]).strip("()").isalpha()]
    if fuller or formulas:
        return _spelled(text, (fuller or formulas)[-1])
    return next((each for each in prose.readings(prose.statement(text)) if read_quantity(each)), None)


def _joined(text: str, is_list: bool) -> list[Formula]:
    """ "4 or 5" is one answer, so that a hedge cannot pass for either."""
    joined: list[Formula] = []
    for formula in find_formulas(text):
        gap = text[joined[-1].end : formula.start] if joined else ""
        is_joined = _ALTERNATIVE.fullmatch(gap) or (is_list and _ENUMERATION.fullmatch(gap))
        joined.append(Formula(joined.pop().start, formula.end) if is_joined else formula)
    return joined


def _spelled(text: str, formula: Formula) -> str:
    alone, longer = text[formula.start : formula.end], with_unit(text, formula)
    short, long = (read_quantity(_EQUALS.split(each)[-1]) for each in (alone, longer))
    answer = longer if long and long != short else alone
    answer = answer.lstrip("=≈*/<> ").removeprefix("- ") if _has_text_before(text, formula) else answer
    # In prose, "18!" is joy and no factorial.
    return _without_stray_bracket(re.sub(r"\A([$\d,.]+)!\Z", r"\1", answer) if formula.start else answer)


def _has_text_before(text: str, formula: Formula) -> bool:
    return formula.start > 0 or text.startswith(("=", "≈"))


def _without_stray_bracket(answer: str) -> str:
    """Left over from a remark such as "(that is 18)"."""
    surplus = sum(map(answer.count, "([{")) - sum(map(answer.count, ")]}"))
    if surplus < 0:
        return answer.rstrip(")]}") if answer[-1] != ")" else answer[:-1]
    return answer.removeprefix("(") if surplus else answer


def _same_mathematics(gold: str, answer: str) -> bool:
    if "".join(gold.split()) == "".join(answer.split()):
        return True
    return any(_same_side(expected, given) for expected, given in _sides(gold, answer))


def _same_side(gold: str, answer: str) -> bool:
    if _DATE_OR_TIME.fullmatch(gold) or _DATE_OR_TIME.fullmatch(answer):
        return _fields(gold) == _fields(answer)
    expected, given = read_quantity(gold), read_quantity(answer) or _read_with_glued_unit(answer)
    if expected and given:
        return same_quantity(expected, given)
    return bool(gold and answer and (given or _is_formula(answer))) and _same_formula(gold, answer)


def _fields(date_or_time: str) -> list[str]:
    return [field.lstrip("0") for field in re.split("([-/:.])", prose.fold(date_or_time))]


def _is_formula(answer: str) -> bool:
    return not _is_words(_CONJUNCTION.sub(",", answer))


def _read_with_glued_unit(answer: str) -> Quantity | None:
    """Where the gold is a number, 5m and 5g are measures and not products."""
    return read_quantity(f"{answer[:-1]} {answer[-1]}") if answer.endswith(tuple("mgshL")) else None


def _sides(gold: str, answer: str) -> list[tuple[str, str]]:
    """What to compare. `x = 4` is its value, unless the other side gives another variable that value."""
    golds, answers = ([side.strip() for side in _EQUALS.split(each)] for each in (gold, answer))
    if any(re.search(r", |,\D| (?:or|and) ", side) for side in (*golds[1:-1], *answers[1:-1])):
        return [(gold, answer)]
    if len(golds) == 1:
        # In "\\pi \\approx 3.14" the exact value is the answer too.
        is_approximated = len(answers) > 1 and re.search(r"(?:≈|\\approx)[^=]*\Z", answer)
        return [(gold, side) for side in answers[-2 if is_approximated else -1 :]]
    if not _VARIABLE.fullmatch(golds[0]):
        return [(gold, answer)]
    names_nothing = len(answers) == 1 or not re.search("[a-zA-Z]", re.sub(r"\\[a-z]+", "", answers[0]))
    if names_nothing or answers[0] == golds[0]:
        return [(golds[-1], answers[-1])]
    return [(gold, answer)]


def _same_formula(gold: str, answer: str) -> bool:
    if "".join(gold.split()) == "".join(answer.split()):
        return True
    from evalrun.answers.symbolic import same_formula

    return same_formula(_as_number(gold), _as_number(answer))


def _as_number(text: str) -> str:
    """The library need not know our ways of writing a number."""
    number = read_quantity(text)
    if not number or number.is_percent:
        return text
    if number.is_decimal and 1e-300 < abs(number.value) < 1e15:
        return f"{Decimal(number.value.numerator) / number.value.denominator:f}"
    return str(number.value)
