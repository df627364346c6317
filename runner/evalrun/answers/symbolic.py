"""Comparing formulas with Math-Verify. Importing this module imports sympy, which takes a while.

The library's own time limits are off, because it reports a timeout as a wrong answer. The caller must be
a process that can be killed.
"""

import logging
import re
import unicodedata
from functools import lru_cache
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, LatexNormalizationConfig, parse, verify

from evalrun.answers.formulas import FUNCTIONS
from evalrun.answers.numbers import RELATIVE_TOLERANCE

logging.getLogger("math_verify").setLevel(logging.ERROR)  # It warns that its time limits are off.

# The library's removal of units also removes the t of 4t.
_NORMALIZATION = LatexNormalizationConfig(units=False, malformed_operators=True, nits=True, boxed="all")
_WHOLE_BOX = [LatexExtractionConfig(boxed_match_priority=0, normalization_config=_NORMALIZATION)]
_SIGNS = str.maketrans(
    {
        "π": r"\pi ", "∞": r"\infty ", "×": r"\times ", "·": r"\cdot ", "÷": "/", "−": "-", "–": "-",
        "±": r"\pm ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "∪": r"\cup ", "∈": r"\in ", "⁄": "/",
        "°": r"^\circ", "θ": r"\theta ", "α": r"\alpha ", "β": r"\beta ",
    }
)  # fmt: skip
_REWRITES = [
    (r"\*\*", "^"),
    (r"infinity", r"\\infty"),
    (r"(?<=\d) x (?=\d)", r" \\times "),
    (r"<=", r"\\le "),
    (r">=", r"\\ge "),
    (r"(?:√|(?<![\\a-z])sqrt)\(((?:[^()]|\([^()]*+\))*+)\)", r"\\sqrt{\1}"),
    (r"√ ?(\d+|[a-z])", r"\\sqrt{\1}"),
    (r"\^\(([^()]*+)\)", r"^{\1}"),
    (r"\^(-\d+|\d\d+)", r"^{\1}"),
    (rf"(?<![\\a-zA-Z])({FUNCTIONS})(?![a-z])", r"\\\1 "),
    (r"(?<!\\)%", r"\\%"),
    (r"(?<=[\d}a-z])\s*+(?:\\[ ,;])?\\(?:text|mbox|mathrm)\{ *+[a-z][a-z ./]++\}(?:\^\{?\d\}?)?\Z", ""),
]


def same_formula(gold: str, answer: str) -> bool:
    expected, given = _parsed(gold), _parsed(answer)
    if expected is None or given is None:
        return False
    try:
        is_same = verify(
            expected, given, allow_set_relation_comp=True, timeout_seconds=None, raise_on_error=True
        )
        return bool(is_same) and not _differ_in_size(expected, given)
    except MemoryError:
        raise
    except Exception:  # sympy raises nearly anything for things that cannot be compared.
        return False


@lru_cache(maxsize=4096)
def _parsed(formula: str) -> Any:
    """In a box, the library takes the whole formula or nothing, and never just one of its numbers."""
    found = parse(
        rf"\boxed{{{_as_latex(formula)}}}",
        _WHOLE_BOX,
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=None,
    )
    return found[0] if found else None


def _as_latex(formula: str) -> str:
    formula = re.sub("[⁰¹²³⁴-⁹⁻ⁿ]+", lambda power: f"^{{{power[0]}}}", formula)
    formula = re.sub("[₀-₉]+", lambda index: f"_{{{index[0]}}}", formula)
    formula = re.sub("[¼-¾⅐-⅞]", _as_fraction, formula)
    formula = unicodedata.normalize("NFKC", formula).translate(_SIGNS)
    for pattern, replacement in _REWRITES:
        formula = re.sub(pattern, replacement, formula)
    return formula


def _as_fraction(sign: re.Match[str]) -> str:
    top, bottom = unicodedata.normalize("NFKC", sign[0]).split("⁄")
    return rf"\frac{{{top}}}{{{bottom}}}"


def _differ_in_size(gold: Any, answer: Any) -> bool:
    """The library takes all tiny values for equal, alone or in a tuple."""
    if isinstance(gold, sympy.Tuple | sympy.Interval) and type(gold) is type(answer):
        return any(map(_differ_in_size, gold.args, answer.args))
    if not all(isinstance(each, sympy.Expr) and each.is_number for each in (gold, answer)):
        return False
    a, b = gold.doit().evalf(30), answer.doit().evalf(30)
    is_tiny = a.is_finite and b.is_finite and max(abs(a), abs(b)) < 0.01
    return bool(
        is_tiny
        and abs(a - b) > float(RELATIVE_TOLERANCE) * max(abs(a), abs(b))
        and not _is_zero(gold, answer)
    )


def _is_zero(gold: Any, answer: Any) -> bool:
    """Rounding noise, as in sin(1)^2 + cos(1)^2 - 1, is not a tiny value."""
    return bool(sympy.simplify(gold - answer).is_zero)
