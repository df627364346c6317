import pytest

from evalrun.cache.first_release import may_hide_thinking
from evalrun.core.requests import Generated, Likelihood


@pytest.mark.parametrize(
    ("response", "is_doubtful"),
    [
        (Generated("Maybe 63. No, one more.64"), True),
        (Generated("analysisMaybe 63assistantfinal64"), True),
        (Generated("Maybe it is", "length"), True),
        (Generated("The answer is 64."), False),
        (Generated('{"reasoning": "Right. Very.", "judgement_result": true}'), False),
        (Generated("<think>Maybe 63. No.</think>64"), False),
        (Generated("Add them. 64", reasoning="Maybe 63."), False),
        (Likelihood(-1.0, 1), False),
    ],
)
def test_a_reply_is_doubtful_if_a_thought_may_have_lost_its_markers(response, is_doubtful):
    assert may_hide_thinking(response) == is_doubtful
