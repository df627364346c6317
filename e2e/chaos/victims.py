"""The runs that faults befall, and what each must end with."""

import json
import re
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pytest

from e2e.support.spaces import Run, ready
from tests.support import endpoint

SHARDS, CONCURRENCY, REPLY_SECONDS = 2, 2, 0.5
MOST_REPEATED_SECONDS = 30


class Model:
    """Adds rightly but for every fourth row, and misbehaves on demand."""

    def __init__(self):
        self.answered, self._faults, self._lock = defaultdict(Counter), [], threading.Lock()

    def misbehave(self, replies):
        with self._lock:
            self._faults += replies

    def __call__(self, request):
        if not (numbers := re.findall(r"\d+", request.text)):  # the check that a server is up
            return endpoint.chat("Hello.")
        number = int(numbers[-1])
        with self._lock:
            if self._faults:
                return self._faults.pop()
            self.answered[request.body["model"]][number] += 1
        time.sleep(REPLY_SECONDS)
        return endpoint.chat(str(2 * number + (number % 4 == 0)))


@dataclass
class Victim:
    run: Run
    rows: list
    expected: list
    """Each row's reply, or its log-likelihood."""
    faults: list = field(default_factory=list)
    stops: int = 0
    """Pods of infer that were stopped."""
    repeats_by_design: bool = False

    @property
    def status(self):
        return (self.run.statuses() or [{}])[-1]

    @property
    def has_ended(self):
        return self.status.get("phase") in ("Succeeded", "Failed")

    @property
    def is_on_torch(self):
        return "endpoint" not in self.run.spec["model"]

    def check(self, model):
        """Gives the seconds of inference that were repeated for each stopped pod."""
        assert self.status["phase"] == "Succeeded", (self.run.name, self.faults, ready(self.status))
        summary = self.run.summary()
        samples = self.run.space.samples(summary, "task")
        assert [
            {name: sample[name] for name in row} for row, sample in zip(self.rows, samples, strict=True)
        ] == self.rows
        if self.is_on_torch:
            assert [sample["eval_metrics"]["ppl"]["nll"] for sample in samples] == pytest.approx(
                self.expected, abs=1e-3
            )
            return 0
        assert [sample["generated_ans"] for sample in samples] == self.expected, self.faults
        assert self.status["scores"][0]["value"] == 0.75
        again = model.answered[self.run.name].total() - len(self.rows) - self.stops * CONCURRENCY
        seconds = 0 if self.repeats_by_design else max(0, again) * REPLY_SECONDS / CONCURRENCY
        assert seconds <= self.stops * MOST_REPEATED_SECONDS, (self.run.name, self.faults)
        return seconds / max(1, self.stops)


def on_an_endpoint(space, name, url, seconds, **spec):
    """Each shard has `seconds` of work."""
    numbers = range(1, 1 + int(SHARDS * CONCURRENCY * seconds / REPLY_SECONDS))
    rows = [{"question": f"What is {n} + {n}?", "target": str(2 * n)} for n in numbers]
    model = {
        "name": name,
        "endpoint": {"url": url, "concurrency": CONCURRENCY, "timeoutSeconds": 20},
    }
    run = _run(space, name, rows, "key2_qa", "exact_match", model=model, **spec)
    return Victim(run, rows, [str(2 * n + (n % 4 == 0)) for n in numbers])


def on_torch(space, name, weights, rows, expected, **spec):
    return Victim(
        _run(space, name, rows, "key1_text_score", "ppl", model={"name": weights}, **spec), rows, expected
    )


def _run(space, name, rows, eval_type, metric, **spec):
    dataset = {"uri": space.put(f"{name}.jsonl", "\n".join(map(json.dumps, rows)).encode())}
    evaluator = {
        "label": "task",
        "evalType": eval_type,
        "metrics": [metric],
        "dataset": dataset,
        "maxInvalid": 0,
    }
    output = {"uri": f"s3://{space.name}/{name}"}
    return space.run(name, evaluators=[evaluator], shards=SHARDS, output=output, **spec)
