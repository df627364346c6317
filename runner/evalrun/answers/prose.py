"""Answers in words: the sentence that states one, and the places in it where an answer can stand."""

import re
import unicodedata

_SENTENCE_END = re.compile(
    r"\n|[。！？।]|[!?](?<![\d)\\]!)(?=\s)"
    r"|\.(?<!\b[A-ZА-Я]\.)(?<!\b(?:Dr|Mr|Jr|Sr|St|Mt|vs)\.)(?<!\bMrs\.)(?<!\.[a-z]\.)(?=[*\"”]{0,3}\s)"
)
_TEXT_COMMAND = re.compile(
    r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox|(?:text)?color\{[a-z]++\})\s*+\{([^{}]*+)\}"
)
_TYPOGRAPHY = str.maketrans("’‘–—−“”„«»《》「」『』", "''---" + '"' * 11)
_ARTICLE = re.compile(r"\A(?:the|an?) (?=\w\w)")
_FILLER = re.compile(
    r"(?:sure|certainly|of course|okay|ok|well|hmm+|let(?:'s| me| us) .*)[.!]?", re.IGNORECASE
)
_CONCLUSION = re.compile(
    r"\W*+(?:so|therefore|thus|hence|actually|wait|no,|sorry|correction|in conclusion|overall"
    r"|所以|因此)(?![a-z])",
    re.IGNORECASE,
)
_LEAD_IN = re.compile(
    r"\A(?:(?:so|therefore|thus|hence|actually|wait|sorry|well|sure)[,:!]? )+", re.IGNORECASE
)
_ASIDE = re.compile(
    r",? (?:because|since|which|as it)\b|, (?:where|who|as|an?|the|not) "
    r"| in \d{4}\b| \((?!or )[a-z]{2}| [-–—] (?=[a-z]{3})"
)
_LINK = re.compile(
    r"\b(?:is|are|was|were|be|[Ii]t['’]s|called|named|known as|get|equals|by|in|on|at)\b:? |: |[是为]"
)
_SUBJECT = re.compile(r"(.+?) (?:(?:is|are|was|were) the|wrote|created|invented|discovered|painted|won) (.*)")
_COPULA = re.compile(r"\b(?:is|are|was|were)\b")
_HEDGE = re.compile(r"\b(?:or|either|whether|if|maybe|perhaps)\b|或|または|또는|หรือ", re.IGNORECASE)
_DENIAL = re.compile(
    r"\b(?:not|never|neither|nor|cannot|than|except|wrong|incorrect)\b|n['’]t\b|不", re.IGNORECASE
)
_CLAUSE_BREAK = re.compile(r"[,;，]|\bbut\b")
_VERDICT = re.compile(r"(yes|no|true|false)[,;:!] ", re.IGNORECASE)
_PRONOUN = re.compile(r"(?:it|this|that|he|she|they)\b", re.IGNORECASE)
_LONGEST_STATEMENT = 1000


def unwrap_text(text: str) -> str:
    """Twice, for a style inside a style."""
    return _TEXT_COMMAND.sub(r"\1", _TEXT_COMMAND.sub(r"\1", text)) if "\\" in text else text


def fold(text: str) -> str:
    """Without letter case, spacing, emphasis, enclosing quotes and a final full stop."""
    plain = unicodedata.normalize("NFKC", unwrap_text(text)).casefold()
    # An asterisk between two characters multiplies.
    words = (word.strip("*`") or word for word in plain.replace("**", "").split())
    joined = " ".join(words).translate(_TYPOGRAPHY)
    return joined.lstrip("\"' ").rstrip("\"'.!?。। ") or joined


def essence(text: str) -> str:
    """Folded, and without a leading article."""
    return _ARTICLE.sub("", fold(text))


def same_words(first: str, second: str) -> bool:
    return essence(first) == essence(second)


def first_sentence(text: str) -> str:
    end = _SENTENCE_END.search(text)
    sentence = (text[: end.start()] if end else text).strip()
    return sentence.removesuffix(".")


def sentences(text: str) -> list[str]:
    return [part.strip() for part in _SENTENCE_END.split(text) if any(map(str.isalnum, part))]


def without_aside(sentence: str) -> str:
    return _ASIDE.split(sentence, maxsplit=1)[0]


def statement(reply: str) -> str:
    """The one sentence that answers: the last conclusion, else a bare last line, else the first sentence."""
    parts = [part for part in sentences(reply) if not _FILLER.fullmatch(part)] or [reply.strip()]
    conclusions = [part for part in parts[1:] if _CONCLUSION.match(part)]
    if conclusions:
        return conclusions[-1]
    ends_bare = _is_bare(parts[-1]) and parts[-1] in reply.strip().rpartition("\n")[2][: len(parts[-1])]
    return parts[-1] if ends_bare and not _is_bare(parts[0]) else parts[0]


def _is_bare(sentence: str) -> bool:
    return len(sentence.split()) <= 3 and not sentence.endswith(":")


def is_denial(sentence: str) -> bool:
    return bool(_DENIAL.search(sentence))


def is_doubtful(sentence: str) -> bool:
    return bool(_HEDGE.search(sentence) or _DENIAL.search(sentence))


def readings(sentence: str) -> list[str]:
    """What a sentence may be giving as its answer, the likeliest first and the whole of it last.

    "The capital is Paris" and "Paris is the capital" give "Paris". A denial or a hedge gives only itself.
    """
    plain = _LEAD_IN.sub("", " ".join(sentence[:_LONGEST_STATEMENT].replace("**", "").split()))
    core = without_aside(plain)
    if len(sentence) > _LONGEST_STATEMENT or plain.endswith("?") or _HEDGE.search(plain):
        return [sentence]
    verdict = _VERDICT.match(plain)
    found = [
        *([verdict[1]] if verdict else []),
        *_subject(core),
        *_complements(plain),
        *_complements(core),
        core,
    ]
    return [*(each.strip().removesuffix(".") for each in found if each.strip()), sentence]


def _subject(sentence: str) -> list[str]:
    match = _SUBJECT.fullmatch(sentence)
    if (
        not match
        or _DENIAL.search(sentence)
        or _COPULA.search(f"{match[1]} {match[2]}")
        or _PRONOUN.fullmatch(match[1])
    ):
        return []
    return [match[1]]


def _complements(sentence: str) -> list[str]:
    """What follows each linking word, from the last "is" on."""
    start = max((copula.start() for copula in _COPULA.finditer(without_aside(sentence))), default=0)
    return [
        sentence[link.end() :]
        for link in _LINK.finditer(sentence, start, len(without_aside(sentence)))
        if not _DENIAL.search(_CLAUSE_BREAK.split(sentence[: link.start()])[-1])
    ]
