"""Whether a reply's final answer equals a gold, as mathematics or as words.

One answer is read from a reply, in the way that suits the gold's kind, and all of it is compared.
"""

import re
from collections.abc import Sequence

from evalrun.answers import final, languages, prose
from evalrun.answers.characters import standard
from evalrun.answers.equality import EQUALS, VARIABLE, bare, is_spelled_alike, is_words, same_mathematics
from evalrun.answers.formulas import Formula, find_formulas, with_unit, without_markup
from evalrun.answers.letters import read_letter
from evalrun.answers.match import Match
from evalrun.answers.numbers import read_quantity, with_myriads_joined, with_three_places_settled

_OPTION = re.compile(r"\(([A-Z])\)|([A-Z])")
_ALL_LETTERS = [""] * 26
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


def judge_math(reply: str, golds: Sequence[str]) -> Match:
    """Right if the answer equals any gold. This can take for ever: call it in a killable process."""
    first = Match(None, False)
    said = standard(reply).strip() or reply.strip()
    for gold in golds if reply.strip() else ():
        answer = final.gold_answer(standard(gold))
        is_verbatim = reply.strip() == gold.strip() or said == answer
        match = Match(answer or gold, True) if is_verbatim else _judge(said, answer)
        if match.correct:
            return match
        first = first if first.answer else match
    return first


def same_answer(a: str, b: str) -> bool:
    """Whether two answers that `judge_math` read count as one vote."""
    a, b = bare(a), bare(b)
    if a == b:
        return True
    if (is_words(a) or is_words(b)) and not (read_quantity(a) and read_quantity(b)):
        return prose.same_words(a, b)
    return same_mathematics(a, b) or same_mathematics(b, a)


def _judge(reply: str, gold: str) -> Match:
    gold = bare(gold)
    if option := _OPTION.fullmatch(prose.unwrap_text(gold).strip()):
        index = read_letter(reply, _ALL_LETTERS)
        if index is not None:
            return Match(letter := chr(ord("A") + index), letter in option.groups())
    if option or is_words(gold):
        return _judge_words(reply, gold)
    reply, gold = with_myriads_joined(reply), with_myriads_joined(gold)
    if number := read_quantity(gold):
        settled = with_three_places_settled(reply, is_whole=number.value.denominator == 1)
        reply = settled if settled != reply and languages.has_decimal_comma(reply) else reply
    declared = final.last_declaration(reply)
    if is_spelled_alike(gold.lower(), bare(said := declared.answer if declared else reply).lower()):
        return Match(said, True)
    answer = _read_result(reply, declared, is_list=_is_list(gold))
    return Match(answer, answer is not None and same_mathematics(gold, bare(answer)))


def _is_list(gold: str) -> bool:
    return bool(re.search(r",| and | or |\\pm", gold)) and not read_quantity(gold)


def _judge_words(reply: str, gold: str) -> Match:
    declared = final.last_declaration(reply)
    readings = [
        bare(each) for each in prose.readings(declared.answer if declared else prose.statement(reply))
    ]
    number = read_quantity(gold) if gold.isalpha() else None
    for reading in filter(None, [*readings, reply]):
        if prose.same_words(reading, gold) or (number and number == read_quantity(reading)):
            return Match(reading, True)
    return Match(readings[0] or None, False)


def _read_result(reply: str, declared: final.Declaration | None, is_list: bool) -> str | None:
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
