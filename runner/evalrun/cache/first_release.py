"""Version 0.1.0 let a server drop thinking markers, so an endpoint's reply may hide a thought."""

import json
import re
from contextlib import suppress

from evalrun.core.reasoning import split_thinking
from evalrun.core.requests import Generated, Response

_SECOND_SENTENCE = re.compile(r"\S(?:[.!?\u3002]|\s*\n)\s*\S|assistantfinal")


def may_hide_thinking(response: Response) -> bool:
    """Not where the thinking is apart or marked, nor in one sentence or a JSON value alone."""
    if not isinstance(response, Generated) or response.reasoning:
        return False
    if response.finish == "length":
        return True
    with suppress(ValueError, RecursionError):
        json.loads(response.text)
        return False
    has_marks = "assistantfinal" not in response.text and split_thinking(response.text).thinking
    return not has_marks and bool(_SECOND_SENTENCE.search(response.text))
