"""How far the torch engine's 16-bit logits are from float32, beside how far stock transformers' own are.

A reply's text hides a fault that changes few tokens, so this reads the logits that the sampler is given.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from benchmarks.gpu.records import Check
from benchmarks.gpu.tools import Evalrun
from evalrun.core.requests import Request
from evalrun.engines.jobs import GenerationJob
from evalrun.engines.torch import sampling

MOST_TIMES_STOCK = 2
Logits = dict[GenerationJob, list[Tensor]]
"""For each token of each reply."""


def sampled_logits(tool: Evalrun, requests: Sequence[Request]) -> Logits:
    found: Logits = defaultdict(list)
    choose = sampling.choose

    def recording(logits: Tensor, replies: Sequence[GenerationJob]) -> list[int | None]:
        for row, reply in zip(logits.clone(), replies, strict=True):
            found[reply].append(row)
        return choose(logits, replies)

    with mock.patch.object(sampling, "choose", recording):
        tool.ask(requests)
    return found


@torch.no_grad()
def check(name: str, found: Logits, exact: Any, rounded: Any) -> Check:
    """A reply's first token comes from the pass over its prompt, and the others from decoding."""
    errors = []
    for reply, rows in found.items():
        inputs = {"input_ids": torch.tensor([reply.context[:-1]], device=exact.device), "use_cache": False}
        right, stock = (model(**inputs, logits_to_keep=len(rows)).logits[0] for model in (exact, rounded))
        logprobs = torch.stack([torch.stack(rows), stock]).float().log_softmax(-1)
        errors.append((logprobs - right.log_softmax(-1)).square().mean(-1))
    steps = {"prefill": slice(1), "decoding": slice(1, None)}
    sizes = {
        step: torch.cat([e[:, at] for e in errors], 1).mean(1).sqrt().tolist() for step, at in steps.items()
    }
    finding = "; ".join(
        f"{step} is off by {a:.2g} a token, and stock by {b:.2g}" for step, (a, b) in sizes.items()
    )
    is_close = all(ours <= MOST_TIMES_STOCK * stock for ours, stock in sizes.values())
    return Check(name, "passed" if is_close else "FAILED", finding)
