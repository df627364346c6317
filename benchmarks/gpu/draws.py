"""Judges sampled replies by the distribution that transformers' own processors give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import torch
from torch import Tensor
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from benchmarks.gpu.records import Check
from benchmarks.gpu.stock import DEVIATIONS, Answer, Stock
from benchmarks.gpu.tools import Tool
from evalrun.core.requests import GenerationRequest

_ASKED_AGAIN = slice(None, None, -7)
# Rounding differs with the batch, and decides a close race. Without its seed, one in ten would recur.
_FEWEST_RECURRING = 0.6
_REPLIES_AT_ONCE = 32


@dataclass(frozen=True)
class Draws:
    requests: Sequence[GenerationRequest]
    replies: list[Answer]
    again: list[Answer]
    """Of a few, in a smaller batch and in another order."""


def ask(tool: Tool, requests: Sequence[GenerationRequest]) -> Draws:
    return Draws(requests, tool.ask(requests), tool.ask(requests[_ASKED_AGAIN]))


def check(name: str, draws: Draws, stock: Stock) -> Check:
    pairs = zip(draws.requests, draws.replies, strict=True)
    whole = [(r, text) for r, text in pairs if isinstance(text, str) and len(text.split()) == r.max_tokens]
    total, distinct = len(draws.requests), len({text for _, text in whole})
    if distinct < 0.8 * total:  # a few draw the end token, or another sample's reply
        return Check(name, "FAILED", f"only {distinct} of {total} replies are whole and unlike the others")
    twice = zip(draws.replies[_ASKED_AGAIN], draws.again, strict=True)
    recurring = sum(str(a).split()[:1] == str(b).split()[:1] for a, b in twice) / len(draws.again)
    recurrence = f"{recurring:.0%} begin alike in another batch"
    if recurring < _FEWEST_RECURRING:
        return Check(name, "FAILED", f"only {recurrence}")
    whole.sort(key=lambda pair: repr(_settings(pair[0])))
    for settings, group in groupby(whole, lambda pair: _settings(pair[0])):
        if fault := _fault(settings, [f"{request.prompt} {text}" for request, text in group], stock):
            shown = f"temperature {settings.temperature}, topP {settings.top_p} and topK {settings.top_k}"
            return Check(name, "FAILED", f"with {shown}, {fault}")
    return Check(name, "passed", f"{len(whole)} replies follow their distributions; {recurrence}")


def _settings(request: GenerationRequest) -> GenerationRequest:
    return replace(request, prompt="", sample=0)


def _fault(settings: GenerationRequest, texts: list[str], stock: Stock) -> str | None:
    parts = [
        _measured(settings, *stock.last_tokens(texts[start : start + _REPLIES_AT_ONCE], settings.max_tokens))
        for start in range(0, len(texts), _REPLIES_AT_ONCE)
    ]
    shortfall, surprise, variance, rounding = torch.cat(parts, 1)
    noise = rounding.mean().sqrt().item()
    if outside := int((~(shortfall <= DEVIATIONS * noise)).sum()):
        return f"{outside} tokens could not have been drawn"
    gap, error = surprise.mean().item(), math.sqrt(variance.mean().item() / len(variance))
    return None if abs(gap) <= 5 * error + noise else f"the tokens' mean log-probability is off by {gap:.2g}"


def _measured(settings: GenerationRequest, tokens: Tensor, exact: Tensor, rounded: Tensor) -> Tensor:
    """For each token: its gap to the least that may be drawn and to the mean, and two variances."""
    scores = exact
    for process in (
        TemperatureLogitsWarper(settings.temperature),
        TopKLogitsWarper(settings.top_k or exact.shape[1]),
        TopPLogitsWarper(settings.top_p),
    ):
        scores = process(tokens, scores)
    shares, chosen = scores.softmax(-1), exact.gather(1, tokens[:, None])[:, 0]
    least, mean = exact.masked_fill(scores.isinf(), torch.inf).amin(-1), (shares * exact).sum(-1)
    variance = (shares * (exact - mean[:, None]).square()).sum(-1)
    return torch.stack([least - chosen, chosen - mean, variance, (rounded - exact).square().mean(-1)])
