"""Which choices a reply picks, by letter or by their text."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from evalrun.answers import final, languages, prose
from evalrun.answers.characters import standard
from evalrun.answers.numbers import Quantity, read_quantity

_DECORATION = re.compile(
    r"\*\*|__|[`$]|\\[()\[\],;]|\\displaystyle ?|(?<!\w)[*_](?=\w)|(?<=[\w.)])(?:\*(?!\w)|_(?![\w{\\]))"
)
_CUE = re.compile(
    rf"""(?:
        (?<!wrong\ )(?<!incorrect\ )(?<!other\ )(?<!each\ )(?<!possible\ )
        \b(?:(?:final_?)?answers?
          | (?:correct|best|right|final|my|closest|most\ (?:accurate|appropriate|likely))
          \ (?:option|choice|one|letter|statement)s?
          | (?<=the\ )(?:option\ letter|(?:option|choice)\ that\ matches(?:\ this)?))\b
        (?:\ (?:to|for)\ [^.\n]{{1,60}}?)?(?:\ here)?
        (?:\ (?:is|are|(?:would|should|must|will)\ be|seems\ to\ be)\b|["']?\ ?[:=–—-]|[>\]]|(?=\ ?\n))
      | "(?:choices?|labels?|options?)"\ ?:
      | \b(?:I|I'd|I'll|we)\ (?:would\ |will\ )?(?:choose|pick|select|go\ with|say)\b
      | \b(?:going\ with|change\ (?:it|that|my\ answer)\ to|I\ meant?)\b
      | \b(?:actually|wait|sorry|no,|correction|on\ second\ thought)
        (?:[^.\n]{{0,40}}?\b(?:it's|it\ is|be)\b|[,:])
      | \#{{4}}
      | {languages.DECLARATION}
      | (?:答案|正确选项|正确的选项|正确的)(?:应该|应)?(?:是|为|选|:)?
      | (?<!不)(?<!不应)(?<!不能)(?<!不應)[选選](?![项項択])[择擇]?
    )(?:[\s:]|\.{{3}}|{final.DECORATION}|(?<=\n)-\ (?![^\n]*+\s++-)
      |(?:therefore|clearly|actually|probably|most\ likely|definitely|indeed)\b,?)*+""",
    re.IGNORECASE | re.VERBOSE,
)
_NAMING = rf"(?i:(?:the |both )?(?:options?|choices?|letters?) |both |{languages.OPTION} ?)?"
_MARK = re.compile(
    rf"""[\[{{]?\s?{_NAMING}(?:[(\[<【「«"'“](?P<enclosed>[A-Za-z])[)\]>】」»"'”]"""
    r"|\(?(?P<bare>[A-Za-z])(?![A-Za-zÀ-ɏḀ-ỿ0-9_°^+=]|['.-][a-zà-ÿ]|\.[A-Z]\.| ?[=+]))"
)
_ENDS_A_MARK = re.compile(
    rf"['\"]?\s*+\Z| *+[\n.,;:!)\]}}/&、。【<{languages.NON_LATIN}]| +(?:and|or)\b| +\(| +[-–—] "
    rf"| +(?:{languages.OR}|{languages.AND}) \(?[A-Z]\b"
)
_FOLLOWS_NO_WORD = re.compile(r" +(?:is|ist|est|because|since|seems|as|but|[A-Z]\b(?!['’-]| [a-z]))(?![a-z])")
_OR = rf"(?:\bor\b|{languages.OR})(?: (?:maybe|perhaps|possibly))?"
_JOINER = re.compile(
    rf"\)?[ ]*+(?:(?P<hedge>[,;、]? ?{_OR})|[,;]? ?(?:and\b|&|{languages.AND})|[,;/、]|)[ ]*+"
)
_ALTERNATIVE = re.compile(r"(?:[,;] |(?<![A-Z]) )or(?: maybe| perhaps| possibly)? ")
_REASON = re.compile(r"\b(?:because|since|which|as|while|whereas|not|no|than|unlike|but|if)\b")
_RULED_OUT = re.compile(
    r"[^.\n,;]{0,3}?\s?(?:(?:is|are) (?:not|wrong|incorrect|false)|isn't|aren't|cannot|can't|does not"
    rf"|不|错|錯|ist (?:nicht|falsch)|{languages.NOT_AFTER})"
)
_PRAISED = re.compile(
    r"\b(?:is|are) (?:both |all )?(?:the )?(?:correct|right|best|answers?)\b(?! only| if| for)"
    r"|(?<!不)(?:是正确|正确)",
    re.IGNORECASE,
)
_PRAISED_MARKS = re.compile(r"(?<![A-Za-z0-9])(?:\(?[A-Z]\)?(?:,? and |, ?|[、和])){0,25}\(?[A-Z]\)? ?\Z")
_BEFORE_PRAISE = re.compile(
    r"(?:\A|[^a-z ]|\b(?:options?|choices?|answers?|statements?|so|thus|therefore|hence|think|believe|that"
    r"|only|both|but|and))[ ]*\Z",
    re.IGNORECASE,
)
_LISTED = re.compile(r"^[ -]{0,4}\(?([A-Z])(?:[.):](?: |$)|$)", re.MULTILINE)
_IN_BRACKETS = re.compile(r"(?<![\w)])\(([A-Z])\)")
_CAPITALS = re.compile(r"[A-Z]{2,26}(?=\s*\Z| ?[\n.。<])")
_LIST_SEPARATOR = re.compile(r"[,;\n、]|\band\b")
_STARTS_A_CLAUSE = re.compile(r" (?:is|was|has|would|does|can)(?:n't|not)? ")
_INDICES = re.compile(
    r'(?:\{ ?"\w+" ?: ?|Answers?: ?)?\[?((?:"?[0-9]{1,3}"?(?:, ?| |(?![0-9])))++)\]? ?\}?\.?'
)
_ONLY_MARKS = re.compile(rf"{_NAMING}(?:\([A-Z]\)|[A-Z](?:\Z|[.),]| and ))")
_ENDING = re.compile(r"(?:(?<![\w)])\(([A-Z])\)|(?:\A|[Oo]ption |[Cc]hoice )([A-Z])\)?)\.?\Z")
_ONE_CAPITAL = re.compile(r"[(\[]?([A-Z])[)\]]?[.:]?")
_TWO_LISTED = re.compile(r"(?:[ -]{0,4}\(?[A-Z][.):] [^\n]*+(?:\n|\Z)){2}")
_INTRODUCED = re.compile(r"\b(?:is|are|be)(?: option)?:\n++\(?([A-Z])[.)] [^\n]++\Z")
_IS_LETTER = re.compile(r"\bis \(([A-Z])\) ([^\n]++)\Z")
_LONGEST_ANSWER = 1000

Picks = frozenset[int]
_HEDGED: Picks = frozenset()


def read_letter(reply: str, choices: Sequence[str]) -> int | None:
    """The index of the one choice that the reply settles on. Naming several is no answer."""
    picks = _read(reply, choices, several=False)
    return min(picks) if picks and len(picks) == 1 else None


def read_letters(reply: str, choices: Sequence[str]) -> frozenset[int] | None:
    """The indices of all the choices that the reply settles on."""
    return _read(reply, choices, several=True)


def _read(reply: str, choices: Sequence[str], several: bool) -> Picks | None:
    picks = next((each for each in _attempts(reply, choices, several) if each is not None), None)
    return picks if picks and max(picks) < len(choices) else None


def _attempts(reply: str, choices: Sequence[str], several: bool) -> Iterator[Picks | None]:
    """The ways to read a reply, the surest first."""
    text = _plain(reply)
    if len(text) > 1:
        yield _named(text, choices)
    for answer in _declared(text, several, len(choices)):
        yield _opening(answer, choices, several)
    listed = frozenset(map(_index, _LISTED.findall(text)))
    if len(listed) > 1:
        # Going through the options one by one picks none, unless it lists only some of them.
        if several and len(listed) < len(choices):
            yield listed
    else:
        yield _opening(text[:_LONGEST_ANSWER], choices, several)
    yield _numbered(text, choices, several)
    if len(listed) <= 1:
        yield _stated(prose.statement(text), choices, several)
    yield _concluded(text)
    yield _concluded_with_text(text, choices)
    if introduced := _INTRODUCED.search(text[-_LONGEST_ANSWER:]):
        yield frozenset([_index(introduced[1])])


def _plain(text: str) -> str:
    text = _DECORATION.sub("", unicodedata.normalize("NFKC", prose.unwrap_text(standard(text))))
    return languages.with_latin_letters(text.replace("’", "'").strip())


def _index(letter: str) -> int:
    return ord(letter.upper()) - ord("A")


def _declared(text: str, several: bool, choice_count: int) -> Iterator[str]:
    """What follows each declaration, the last first."""
    # "Let's go over the answers:" and a list of options picks no single one.
    starts = {
        cue.end(): ""
        for cue in _CUE.finditer(text)
        if several
        or "\n" not in cue[0]
        or not _TWO_LISTED.match(text, cue.end(), cue.end() + _LONGEST_ANSWER)
    }
    praised = _praised(text)
    # "A is correct. B is wrong. C is correct." is one answer where several may be given.
    is_one_answer = praised and (several or len(set(praised.values())) >= choice_count)
    starts |= {max(praised): ", ".join(praised.values())} if is_one_answer else praised
    starts |= {box.start: box.answer for box in final.boxes(text)}
    for start in sorted(starts, reverse=True)[:50]:
        yield starts[start] or text[start : start + _LONGEST_ANSWER]


def _praised(text: str) -> dict[int, str]:
    """The letters of each "B is correct", by where they stand. The C of "Vitamin C" is none."""
    ends = [praise.start() for praise in _PRAISED.finditer(text)][-50:]
    found = (_PRAISED_MARKS.search(text, max(0, end - 100), end) for end in ends)
    return {
        marks.start(): marks[0].strip()
        for marks in found
        if marks and _BEFORE_PRAISE.search(text[max(0, marks.start() - 12) : marks.start()])
    }


def _opening(text: str, choices: Sequence[str], several: bool) -> Picks | None:
    """The choices that a text starts with."""
    if text.startswith("["):
        text = " ".join(text.split())
    sentence = prose.first_sentence(text.partition("</")[0]).rstrip("}") if len(text) > 1 else text
    named = _named(prose.without_aside(sentence), choices) or _named(sentence, choices)
    if named and len(sentence) > 1:
        return named
    marks = _marks(text, choices)
    if marks is not None and (not named or max(marks, default=0) < len(choices)):
        return marks
    return named or (_named_list(text, choices) or _run_of_capitals(text, choices) if several else None)


def _marks(text: str, choices: Sequence[str]) -> Picks | None:
    """Reads "B", "(b)", "B, D and E" or "B) Rome, D) Oslo" from the start of a text."""
    picks: list[int] = []
    at, is_hedged = 0, False
    while (mark := _MARK.match(text, at)) and _is_a_letter(mark, text):
        index = _index(mark["enclosed"] or mark["bare"])
        end = _after_own_text(text, mark.end(), choices[index : index + 1])
        if text[:at].rstrip().endswith((",", ";")) and _STARTS_A_CLAUSE.match(text, end):
            break
        if mark["bare"] and _is_own_opening(mark, text[:at], choices[picks[-1] :][:1] if picks else ()):
            break
        if _RULED_OUT.match(text, end):
            return None
        if is_hedged or _offers_another(text[end:], index, len(choices)):
            return _HEDGED
        picks.append(index)
        joiner = _JOINER.match(text, end)
        assert joiner
        at, is_hedged = joiner.end(), bool(joiner["hedge"])
    return frozenset(picks) or None


def _is_own_opening(mark: re.Match[str], before: str, choice: Sequence[str]) -> bool:
    """Whether a letter only starts the text of the choice before it, as in "(F) K > 0"."""
    return bool(choice) and before.rstrip().endswith(")") and _plain(choice[0]).startswith(mark["bare"])


def _offers_another(rest: str, index: int, choice_count: int) -> bool:
    """Whether the clause after a letter goes on as in "A (the red one) or C (the blue one)"."""
    clause = _REASON.split(prose.first_sentence(rest.lstrip(".):")), maxsplit=1)[0]
    marks = (_MARK.match(clause, each.end()) for each in _ALTERNATIVE.finditer(clause))
    letters = [mark["enclosed"] or mark["bare"] for mark in marks if mark and _is_a_letter(mark, clause)]
    return any(each.isupper() and index != _index(each) < choice_count for each in letters)


def _after_own_text(text: str, at: int, choice: Sequence[str]) -> int:
    own = (
        choice
        and choice[0]
        and re.match(rf"(?:[.):,]| [-–—])? \(?{re.escape(_plain(choice[0]))}(?!\w)", text[at:], re.IGNORECASE)
    )
    return at + own.end() if own else at


def _is_a_letter(mark: re.Match[str], text: str) -> bool:
    """ "A" and "I" are words, and small letters are variables, unless what follows shows otherwise."""
    letter = mark["bare"]
    if not letter or _ENDS_A_MARK.match(text, mark.end()):
        return True
    if letter.islower():
        return letter not in "ai" and text.startswith((" because", " is "), mark.end())
    return letter not in "AI" or mark[0].strip() != letter or bool(_FOLLOWS_NO_WORD.match(text, mark.end()))


def _named(text: str, choices: Sequence[str]) -> Picks | None:
    """The choice whose text this is."""
    if not text or len(text) > max(map(len, choices), default=0) + 100:
        return None
    # A capital that is a choice's letter means that choice, though another choice's text be "(a)".
    if (capital := _ONE_CAPITAL.fullmatch(text)) and _index(capital[1]) < len(choices):
        return None
    for spelling in (str, _as_words, _as_number):
        wanted = spelling(text)
        if wanted and (alike := [at for at, choice in enumerate(choices) if spelling(choice) == wanted]):
            return frozenset(alike[:1]) if len({choices[at] for at in alike}) == 1 else None
    return None


@lru_cache(maxsize=4096)
def _as_words(text: str) -> str:
    return prose.essence(_plain(text))


@lru_cache(maxsize=4096)
def _as_number(text: str) -> Quantity | None:
    number = read_quantity(text)
    return number and replace(number, is_decimal=False)


def _named_list(text: str, choices: Sequence[str]) -> Picks | None:
    if len(text) > _LONGEST_ANSWER:
        return None
    parts = [part.strip(" -[]{}") for part in _LIST_SEPARATOR.split(text.partition("\n\n")[0])]
    named = [_named(part, choices) for part in parts if part]
    return frozenset().union(*filter(None, named)) if named and all(named) else None


def _run_of_capitals(text: str, choices: Sequence[str]) -> Picks | None:
    run = _CAPITALS.match(text)
    picks = frozenset(map(_index, run[0])) if run else frozenset()
    return picks if run and len(picks) == len(run[0]) and max(picks) < len(choices) else None


def _numbered(text: str, choices: Sequence[str], several: bool) -> Picks | None:
    """A reply of nothing but indices from 0. Where choices are numbers, a number is a value and no index."""
    indices = _INDICES.fullmatch(text)
    is_list = several and "[" in text
    if not indices or (not is_list and any(char.isdigit() for choice in choices for char in choice[:2])):
        return None
    return frozenset(map(int, re.findall("[0-9]+", indices[1])))


def _stated(sentence: str, choices: Sequence[str], several: bool) -> Picks | None:
    for reading in prose.readings(sentence):
        picks = _named(reading, choices) if len(reading) > 1 else None
        picks = picks or (_named_list(reading, choices) if several else None)
        if picks or (_ONLY_MARKS.match(reading) and (picks := _marks(reading, choices))):
            return picks
    return None


def _concluded(text: str) -> Picks | None:
    """A reply that ends on its only letter in brackets, or on a line that is only a letter."""
    last_line = text.rpartition("\n")[2]
    mentioned = set(_IN_BRACKETS.findall(text))
    ending = _ENDING.search(last_line[-200:])
    if ending and len(mentioned) <= 1 and not prose.is_doubtful(prose.sentences(last_line)[-1]):
        return frozenset([_index(ending[1] or ending[2])])
    return None


def _concluded_with_text(text: str, choices: Sequence[str]) -> Picks | None:
    """A reply that ends in "is (A) Resolution", with no other letter in brackets."""
    ending = _IS_LETTER.search(text[-_LONGEST_ANSWER:])
    if not ending or len(set(_IN_BRACKETS.findall(text))) > 1:
        return None
    picks = frozenset([_index(ending[1])])
    is_denied = prose.is_denial(prose.sentences(text[-_LONGEST_ANSWER:][: ending.start(1)])[-1])
    return picks if _named(ending[2], choices) == picks and not is_denied else None
