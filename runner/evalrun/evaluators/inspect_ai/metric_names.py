"""One name for each of a task's metrics."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Place(NamedTuple):
    """Where a metric stands in Inspect's results."""

    scorer: str
    score: str
    """The scorer's name again, or a key of the dictionary that it returns."""
    reducer: str
    metric: str


def named(places: Sequence[Place]) -> dict[Place, str]:
    """The metric's own name, after the score and the reducer where the task has several."""
    scores, reducers = ({getattr(each, part) for each in places} for part in ("score", "reducer"))
    share_keys = len({(each.scorer, each.score) for each in places}) > len(scores)

    def name(place: Place) -> str:
        shown = (share_keys, share_keys or len(scores) > 1, len(reducers - {""}) > 1, True)
        return "/".join(part for part, is_shown in zip(place, shown, strict=True) if is_shown and part)

    names = {place: name(place) for place in places}
    is_ambiguous = len(set(names.values())) < len(names)
    return {place: "/".join(filter(None, place)) for place in places} if is_ambiguous else names


def is_spread(name: str) -> bool:
    """Such a figure says how sure another is. It is no score, and our intervals take its place."""
    return bool(
        re.search(r"stderr|(?:^|/)(?:std|var|ci|ci_wilson)\d*$|(?:^|/|ci_|wilson_)(?:lower|upper)\d*$", name)
    )
