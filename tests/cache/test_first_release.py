import pytest

from evalrun.cache import chunks
from evalrun.cache.responses import ResponseCache, may_hide_thinking
from evalrun.core.requests import Generated, Likelihood
from evalrun.storage import Storage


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


def test_only_an_endpoints_doubtful_replies_of_that_release_count_as_missing(tmp_path):
    local, remote = (ResponseCache(Storage(), str(tmp_path), "model", each) for each in (False, True))
    doubtful = Generated("Maybe 63. No.64")
    local.add({"old": doubtful, "sound": Generated("64")}, "plan", chunks.UNKNOWN_ENGINE)
    local.add({"new": doubtful}, "plan")
    keys = {"old", "sound", "new"}
    assert (local.find(keys).keys(), remote.find(keys).keys()) == (keys, {"sound", "new"})
