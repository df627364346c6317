"""Judges answers by stock transformers, run one request at a time with no cache.

Two right bfloat16 results differ, by an amount that depends on the model and the device. So answers are
compared with float32, and may be a few times as far from it as stock transformers' own bfloat16 is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.gpu.records import Check
from benchmarks.gpu.workloads import text_of
from evalrun.core.requests import (
    Failure,
    Generated,
    GenerationRequest,
    LikelihoodRequest,
    Outcome,
    Request,
    RollingRequest,
)

Answer = float | str | Failure
"""A log-likelihood, or a reply's text."""

FLOAT32_NOISE = 1e-4
# The models' log-probabilities have a spread of 1. With more noise than this, wrong answers would pass.
MOST_NOISE = 0.1
DEVIATIONS = 8


def answer_of(outcome: Outcome) -> Answer:
    if isinstance(outcome, Failure):
        return outcome
    return outcome.text if isinstance(outcome, Generated) else outcome.logprob


def allowance(noise: float, tokens: int) -> float:
    """For a sum over tokens. Most errors cancel, but those of a word that recurs add up."""
    return noise * (DEVIATIONS * math.sqrt(tokens) + (tokens - 1) / 4)


@dataclass(frozen=True)
class _Case:
    tokens: list[int]
    scored: int
    """How many of the last tokens the answer is about."""
    logprob: float | None
    """None for a reply."""


class Stock:
    def __init__(self, folder: Path, device: str, dtype: str) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        self.exact = _load(folder, torch.float32, device, "eager")
        # Eager attention rounds its logits to 16 bits, and would excuse an engine that does so too.
        self.rounded = _load(folder, torch.bfloat16, device, "sdpa") if dtype == "bfloat16" else None

    def check(
        self, name: str, requests: Sequence[Request], answers: Sequence[Answer], about: int | None = None
    ) -> Check:
        """Every answer must be whole. All are compared, or else about `about` of them, evenly spread."""
        pairs = list(zip(requests, answers, strict=True))
        if faults := [fault for pair in pairs if (fault := _fault(*pair))]:
            return Check(name, "FAILED", f"{len(faults)} of {len(pairs)} answers are unusable: {faults[0]}")
        # An odd step visits each of a row's four choices.
        cases = [self._case(*pair) for pair in pairs[:: len(pairs) // about | 1 if about else 1]]
        errors, variances = zip(*map(self._measure, cases), strict=True)
        noise = math.sqrt(sum(variances) / len(variances))
        if not noise <= MOST_NOISE:
            return Check(
                name, "FAILED", f"stock bfloat16 is off by {noise:.2g} a token, too much to judge by"
            )
        shares = [
            error / allowance(noise, 1 if case.logprob is None else case.scored)
            for case, error in zip(cases, errors, strict=True)
        ]
        wrong = sum(not share <= 1 for share in shares)
        finding = (
            f"{len(cases) - wrong} of {len(cases)} answers agree; the worst is at {max(shares):.0%} of its "
            f"allowance, for noise of {noise:.2g} a token"
        )
        return Check(name, "FAILED" if wrong else "passed", finding)

    @torch.no_grad()
    def last_tokens(self, texts: Sequence[str], count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Of texts of one length, and the log-probabilities in their places: in float32, and in bfloat16."""
        assert self.rounded
        tokens = torch.tensor(list(map(self._encode, texts)), device=self.exact.device)
        exact, rounded = (
            model(tokens[:, :-1], use_cache=False, logits_to_keep=count).logits.float().log_softmax(-1)
            for model in (self.exact, self.rounded)
        )
        return tokens[:, -count:].flatten(), exact.flatten(0, 1), rounded.flatten(0, 1)

    def _case(self, request: Request, answer: Any) -> _Case:
        tokens = self._encode(text_of(request))
        match request:
            case LikelihoodRequest():
                return _Case(tokens, len(tokens) - len(self._encode(request.context)), answer)
            case RollingRequest():
                return _Case([self._tokenizer.eos_token_id, *tokens], len(tokens), answer)
            case GenerationRequest():
                reply = self._encode(answer)
                return _Case(tokens + reply, len(reply), None)

    def _measure(self, case: _Case) -> tuple[float, float]:
        """The answer's error, and the variance of stock's own over the whole vocabulary."""
        exact = _logprobs(self.exact, case)
        targets = torch.tensor(case.tokens[-case.scored :], device=exact.device)
        chosen = exact.gather(1, targets[:, None])[:, 0]
        if case.logprob is None:
            # Rounding may break a near tie, so each token need only be nearly the best after those before it.
            error = (exact.amax(1) - chosen).max().item()
        else:
            error = abs(chosen.double().sum().item() - case.logprob)
        if self.rounded is None:
            return error, FLOAT32_NOISE**2
        return error, _logprobs(self.rounded, case).sub_(exact).square_().mean().item()

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))


def _fault(request: Request, answer: Answer) -> str | None:
    if isinstance(answer, Failure):
        return f"{answer.code}: {answer.message}"
    if isinstance(request, GenerationRequest):
        length = len(str(answer).split())
        return (
            None if length == request.max_tokens else f"a reply has {length} of {request.max_tokens} tokens"
        )
    return None if math.isfinite(float(answer)) else f"a log-likelihood is {answer}"


def _load(weights: Path, dtype: torch.dtype, device: str, attention: str) -> Any:
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape
    model = AutoModelForCausalLM.from_pretrained(weights, dtype=dtype, attn_implementation=attention)
    return model.to(device).eval()


@torch.no_grad()
def _logprobs(model: Any, case: _Case) -> Tensor:
    inputs = torch.tensor([case.tokens[:-1]], device=model.device)
    logits: Tensor = model(input_ids=inputs, use_cache=False, logits_to_keep=case.scored).logits
    return logits[0].float().log_softmax(-1)
