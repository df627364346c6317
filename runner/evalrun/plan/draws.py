"""Each row has its own draw, also where rows share a prompt."""

from collections import Counter

from evalrun.core.hashing import digest
from evalrun.core.requests import GenerationRequest
from evalrun.tasks.protocol import Requests


class Draws:
    """Of one evaluator. A prompt's first row keeps the plain request, which other evaluators may share.

    A later row's draw follows from its id, so it stays when rows are added, left out or moved.
    """

    def __init__(self) -> None:
        self._prompts: set[str] = set()
        self._repeats = Counter[str]()

    def own(self, row_id: str, requests: Requests) -> Requests:
        prompts = {
            digest([each.prompt, each.images])
            for group in requests.values()
            for each in group
            if isinstance(each, GenerationRequest) and each.may_sample
        }
        is_new = self._prompts.isdisjoint(prompts)
        self._prompts |= prompts
        if is_new:
            return requests
        self._repeats[row_id] += 1
        draw = digest([row_id, self._repeats[row_id]])
        return {
            name: [each.with_draw(draw) if isinstance(each, GenerationRequest) else each for each in group]
            for name, group in requests.items()
        }
