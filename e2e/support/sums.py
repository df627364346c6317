"""A scripted model that can be stopped in mid-run, and a dataset on which its score is known."""

import re
import threading

from tests.support import endpoint

ROWS = 8
SCORE = 0.75


class Adder:
    """Adds rightly, but for every fourth row."""

    def __init__(self, url):
        self.url, self.requests = url, []
        self._free_answers, self._released, self._lock = None, threading.Event(), threading.Lock()

    def hold_after(self, answers):
        self._free_answers = answers

    def release(self):
        self._released.set()

    def __call__(self, request):
        with self._lock:
            self.requests.append(request)
            is_held = self._free_answers is not None and len(self.requests) > self._free_answers
        if is_held:
            self._released.wait()
        number = int(re.findall(r"\d+", request.text)[-1])
        return endpoint.chat(str(2 * number + (number % 4 == 0)))

    def spec(self, name="adder", **settings):
        return {"name": name, "revision": "1", "endpoint": {"url": self.url, "concurrency": 1, **settings}}


def rows():
    return [{"question": f"What is {n} + {n}?", "target": str(2 * n)} for n in range(1, ROWS + 1)]


def evaluator(space, recorded=False, **dataset):
    """With `recorded`, the right answers stand in for a model's."""
    dataset = {"uri": space.put_rows("sums.jsonl", rows()), **dataset}
    if recorded:
        dataset["keys"] = {"prediction": "target"}
    return {"label": "sums", "evalType": "key2_qa", "metrics": ["exact_match"], "dataset": dataset}
