"""Picking the one formula that a reply gives as its result."""

import re

from evalrun.answers import final, languages, prose
from evalrun.answers.equality import EQUALS, VARIABLE, bare
from evalrun.answers.formulas import Formula, find_formulas, with_unit, without_markup
from evalrun.answers.numbers import read_quantity

_ALTERNATIVE = re.compile(rf"(?: [a-z]+)?,? or (?:maybe )?|(?: ?[^\s\d,.。]{{1,12}}?)??,? ?{languages.OR} ?")
_RANGE_START = {" to ": re.compile(r"(?<!from )\Z"), " and ": re.compile(r"between \Z")}
_QUALIFIER = re.compile(r" (?:or (?:more|less|fewer)|and a half|halves|thirds|fourths|fifths|squared)\b")
_BOLD = re.compile(r"\*\*([^*]{1,60})\*\*")
_ENUMERATION = re.compile(rf", ?|,? and |[、，]| ?{languages.AND} ?")
_DENIED = re.compile(
    r"(?:\bnot|n't|(?:rather|less|more|fewer|greater) than|instead of)(?: be| equal)? \Z"
    rf"|(?!no \Z){languages.NOT_BEFORE} ?\Z"
)
_DENIED_AFTER = re.compile(rf" ?{languages.NOT_AFTER}")
_COUNT = re.compile(
    r"There (?:is|are) (?:only |exactly )?(\w++) "
    r"(?!(?:hundred|thousand|[mb]illion|dozen|percent|halves|thirds)\b)"
    r"(?!.*\b(?:and|or|so|but|which|total|times|each|per|more than there)\b)([a-z]++)[\w %$-]*+(?:\.\d++)?\.?"
)
_READ_FROM_THE_END = 4000


def read_result(reply: str, declared: final.Declaration | None, is_list: bool) -> str | None:
    """A box; else the formula that a declaration starts with; else a bold number; else the last formula."""
    if declared and declared.is_boxed:
        return declared.answer
    said = without_markup(declared.answer if declared else reply[-_READ_FROM_THE_END:]).strip()
    if read_quantity(said):
        return said
    # "There are 3 bars with values below 40."
    if (count := _COUNT.fullmatch(said)) and read_quantity(count[1]) and not read_quantity(count[2]):
        return count[1]
    if declared:
        said = prose.without_aside(said)
        formulas = _joined(said, find_formulas(said), is_list=True)
        is_stated = formulas and formulas[0].start == 0 and not _is_denied(said, formulas[0])
        if is_stated and (is_list or not _starts_the_working(reply, declared)):
            return _spelled(said, formulas[0])
    rest = reply[declared.start if declared else 0 :][-_READ_FROM_THE_END:]
    return _bold_number(rest) or _last_formula(without_markup(rest).strip(), is_list)


def _starts_the_working(reply: str, declared: final.Declaration) -> bool:
    """ "Answer: 16 - 7 = 9 eggs are left" is often only the first step."""
    left, *others = EQUALS.split(declared.answer)
    is_labelled = reply[: declared.start].rstrip("* \n").endswith(":")
    return is_labelled and bool(others) and not VARIABLE.fullmatch(bare(left))


def _bold_number(text: str) -> str | None:
    """The only thing in bold in the last sentence, if it is a number that is no hedge."""
    sentence = (prose.sentences(text) or [""])[-1] if "**" in text else ""
    bold: list[str] = _BOLD.findall(sentence)
    is_result = len(bold) == 1 and "=" not in sentence.rpartition("**")[2] and not prose.is_doubtful(sentence)
    return bold[0] if is_result and read_quantity(bold[0]) and not sentence.startswith("**") else None


def _last_formula(text: str, is_list: bool) -> str | None:
    found = find_formulas(text)
    everything = _joined(text, found, is_list=True)
    if len(everything) == 1 and everything[0].start == 0 and not _is_denied(text, everything[0]):
        return _spelled(text, everything[0])
    formulas = [each for each in _joined(text, found, is_list) if not _is_denied(text, each)]
    # A letter by itself, as in "the value of x", is an answer only where there is nothing else.
    fuller = [each for each in formulas if not bare(text[each.start : each.end]).strip("()").isalpha()]
    if fuller or formulas:
        return _spelled(text, (fuller or formulas)[-1])
    return next((each for each in prose.readings(prose.statement(text)) if read_quantity(each)), None)


def _is_denied(text: str, formula: Formula) -> bool:
    return bool(_DENIED.search(text[: formula.start][-30:]) or _DENIED_AFTER.match(text, formula.end))


def _joined(text: str, formulas: list[Formula], is_list: bool) -> list[Formula]:
    """ "4 or 5" is one answer, so that a hedge cannot pass for either."""
    joined: list[Formula] = []
    for formula in formulas:
        gap = text[joined[-1].end : formula.start] if joined else ""
        is_range = gap in _RANGE_START and _RANGE_START[gap].search(text[: joined[-1].start][-8:].lower())
        is_joined = is_range or _ALTERNATIVE.fullmatch(gap) or (is_list and _ENUMERATION.fullmatch(gap))
        joined.append(Formula(joined.pop().start, formula.end) if is_joined else formula)
    return joined


def _spelled(text: str, formula: Formula) -> str:
    if qualifier := _QUALIFIER.match(text, formula.end):
        return text[formula.start : qualifier.end()]
    alone, longer = text[formula.start : formula.end], with_unit(text, formula)
    short, long = (read_quantity(EQUALS.split(each)[-1]) for each in (alone, longer))
    answer = longer if long and long != short else alone
    answer = answer.lstrip("=≈*/ ").removeprefix("- ") if _has_text_before(text, formula) else answer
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
