"""Who won a battle, as a file or a judge says it. The result is A's share: 1, 0.5 or 0."""

import re
from collections.abc import Mapping

from evalrun.core.errors import InvalidRow
from evalrun.datasets import plain_number
from evalrun.tasks import verdicts

A, TIE, B = 1.0, 0.5, 0.0
# 0 is left out on purpose: files use it for A, for B and for a tie. 1.5 is AlpacaEval's tie.
_SPELLINGS = {
    **dict.fromkeys(("a", "modela", "responsea", "left", "first", "1"), A),
    **dict.fromkeys(("b", "modelb", "responseb", "right", "second", "2"), B),
    **dict.fromkeys(("tie", "draw", "tiebothbad", "tiebothgood", "bothbad", "bothgood", "1.5"), TIE),
}
_VERDICTS = {'"A"': A, '"B"': B, '"TIE"': TIE}


def read(text: str, key: str) -> float:
    share = _SPELLINGS.get(re.sub(r"[\s_()]|(?<=\D)-", "", plain_number(text).lower()))
    if share is None:
        message = f"{key} must be A, B or tie (or model_a, left and the like), not {text!r:.40}"
        raise InvalidRow("invalid_winner", message)
    return share


def name(share: float) -> str:
    return "A" if share > TIE else "B" if share < TIE else "TIE"


def inquiry(setting: Mapping[str, str], first: str, second: str) -> verdicts.Inquiry:
    return verdicts.choice(
        "You are comparing two replies to one question.",
        {**setting, "Reply A": first, "Reply B": second},
        "Which reply serves the person who asked better? Weigh correctness first, then how well it does what "
        "was asked. Neither the order of the replies nor their length is a merit.",
        '"A", "B", or "TIE" if neither is better, in double quotes.',
        lambda answer: _VERDICTS.get(verdicts.field(answer).upper()),
    )
