"""The requests of the check: from the public data if it is there, else from random words of like length."""

import os
import random
from dataclasses import dataclass, replace
from itertools import accumulate

from benchmarks import tasks
from benchmarks.tasks import Row, Task
from evalrun.core.requests import GenerationRequest, LikelihoodRequest, Request, RollingRequest

WINDOW = 2048
_WORDS = [f"w{rank}" for rank in range(1000)]
RANDOM_WORDS = [*_WORDS, *"ABCD"]
"""All that any request holds, but for those of the public data."""


@dataclass(frozen=True)
class Size:
    arc_rows: int
    mmlu_rows: int
    gsm8k_rows: int
    new_tokens: int
    checked_rows: int
    document_words: int
    judged: int
    """Of a large run, about this many answers are compared with stock transformers'."""
    sampled_prompts: int


FULL = Size(
    1000, 152, 256, new_tokens=128, checked_rows=12, document_words=1500, judged=32, sampled_prompts=96
)
TINY = Size(4, 3, 3, new_tokens=6, checked_rows=2, document_words=150, judged=4, sampled_prompts=12)


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int
    requests: list[Request]


class Words:
    """Random text, in which a few words are frequent and most are rare."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed)
        self._weights = list(accumulate(1 / (rank + 3) for rank in range(len(_WORDS))))

    def __call__(self, fewest: int, most: int) -> str:
        count = self._random.randint(fewest, most)
        return " ".join(self._random.choices(_WORDS, cum_weights=self._weights, k=count))


def has_public_data() -> bool:
    return bool(os.environ.get("EVALRUN_TEST_DATA"))


def timed(size: Size) -> list[Workload]:
    if has_public_data():
        chosen = [tasks.arc(size.arc_rows, 5), tasks.mmlu(size.mmlu_rows), tasks.gsm8k(size.gsm8k_rows)]
    else:
        chosen = _random_tasks(Words("timed"), size.arc_rows, size.mmlu_rows, size.gsm8k_rows)
    return [
        Workload(name, len(task.rows), _requests(task, size.new_tokens))
        for name, task in zip(("ARC 5-shot", "MMLU 5-shot", "GSM8K 5-shot"), chosen, strict=True)
    ]


def warm_up(size: Size) -> list[Request]:
    """Shares no prompt with the timed tasks, so that it leaves nothing of theirs in a cache."""
    chosen = _random_tasks(Words("warm-up"), *[size.checked_rows] * 3)
    return [request for task in chosen for request in _requests(task, 4)]


def mixed(size: Size) -> list[Request]:
    """Every kind of request, with and without a shared prefix, and replies that end at different times."""
    words = Words("mixed")
    arc, mmlu, gsm8k = _random_tasks(words, *[size.checked_rows] * 3)
    scored = [request for task in (arc, replace(arc, shots=[]), mmlu) for request in _requests(task, 0)]
    prompts = [_prompt(task, row) for task in (gsm8k, replace(gsm8k, shots=[])) for row in task.rows]
    greedy = [GenerationRequest(text, max(1, size.new_tokens // 2 - n)) for n, text in enumerate(prompts)]
    # So small a nucleus holds only the best token: the sampler runs, and its result is known.
    sampled = [replace(request, temperature=1.0, top_p=1e-6) for request in greedy[:2]]
    return [*scored, RollingRequest(words(size.document_words, size.document_words)), *greedy, *sampled]


def documents(size: Size) -> list[Request]:
    """Their logits take much memory."""
    words = Words("documents")
    return [RollingRequest(words(size.document_words // 2, size.document_words)) for _ in range(4)]


def replies(size: Size) -> list[Request]:
    """Their keys and values take much memory, since no two share a prefix."""
    words, count = Words("replies"), max(8, size.gsm8k_rows // 2)
    return [GenerationRequest(words(150, 190), max(6, size.new_tokens // 4)) for _ in range(count)]


def growing_replies() -> list[Request]:
    """Short prompts, so that many start at once, and then outgrow a small cache."""
    words = Words("growing")
    return [GenerationRequest(words(20, 30), 80) for _ in range(8)]


def samples(size: Size) -> list[GenerationRequest]:
    """More than a batch holds, with the settings mixed. All have one length, to be judged in batches."""
    words = Words("samples")
    settings = [
        GenerationRequest("", 4, temperature=0.6),
        GenerationRequest("", 4, temperature=1.0, top_p=0.5),
        GenerationRequest("", 4, temperature=0.8, top_p=0.9, top_k=20),
    ]
    prompts = [words(8, 8) for _ in range(size.sampled_prompts)]
    return [replace(settings[n % 3], prompt=prompt, sample=n) for prompt in prompts for n in range(12)]


def with_a_prefix() -> list[Request]:
    """Replies that attend both to a shared prefix and to tails of unequal length."""
    words = Words("prefix")
    prefix = words(40, 40)
    return [GenerationRequest(f"{prefix} {words(10, 30)}", 6) for _ in range(24)]


def rows() -> list[Row]:
    """Of a dataset with choices and a target."""
    words = Words("rows")
    return [
        {"question": words(30, 60), "choices": [words(n, n) for n in (1, 2, 4)], "label": "A", "target": "w1"}
        for _ in range(8)
    ]


def texts(size: Size) -> list[str]:
    """All that the largest model's tokenizer must know."""
    return [*RANDOM_WORDS, *(text_of(request) for each in timed(size) for request in each.requests)]


def text_of(request: Request) -> str:
    match request:
        case LikelihoodRequest():
            return request.context + request.continuation
        case RollingRequest():
            return request.text
        case GenerationRequest():
            return str(request.prompt)


def _requests(task: Task, new_tokens: int) -> list[Request]:
    """In the order of their text, as a run sends them."""
    requests: list[Request] = []
    for row in task.rows:
        if task.kind == "generation":
            requests.append(GenerationRequest(_prompt(task, row), new_tokens, stop=(tasks.STOP,)))
        else:
            requests += [LikelihoodRequest(_prompt(task, row), f" {choice}") for choice in row["choices"]]
    return sorted(requests, key=text_of)


def _prompt(task: Task, row: Row) -> str:
    answers = [shot["choices"][shot["label"]] if "choices" in shot else shot["target"] for shot in task.shots]
    examples = [f"{shot['question']} {answer}" for shot, answer in zip(task.shots, answers, strict=True)]
    return "\n\n".join([*examples, row["question"]])


def _random_tasks(words: Words, arc_rows: int, mmlu_rows: int, gsm8k_rows: int) -> list[Task]:
    arc = [
        {"question": words(10, 40), "choices": [words(1, 8) for _ in range(4)], "label": 0}
        for _ in range(5 + arc_rows)
    ]
    mmlu = [{"question": words(35, 115), "choices": list("ABCD"), "label": 0} for _ in range(5 + mmlu_rows)]
    gsm8k = [{"question": words(25, 90), "target": words(40, 130)} for _ in range(5 + gsm8k_rows)]
    return [
        Task("arc5", "choice", arc[5:], arc[:5]),
        Task("mmlu", "choice", mmlu[5:], mmlu[:5]),
        Task("gsm8k", "generation", gsm8k[5:], gsm8k[:5]),
    ]
