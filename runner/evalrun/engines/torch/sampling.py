"""Chooses each reply's next token, for all rows at once. Only the random numbers are made row by row."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from evalrun.core.requests import GenerationRequest
from evalrun.engines.jobs import GenerationJob
from evalrun.engines.torch.packed import argmax

_GREEDY_BELOW = 1e-5
# A draw holds about 20 bytes for each.
_LOGITS_AT_ONCE = 2**24


def choose(logits: Tensor, replies: Sequence[GenerationJob]) -> list[int | None]:
    """One token for each row of `logits`; None where the row holds NaN or nothing finite."""
    tokens = argmax(logits)
    sound = logits.gather(-1, tokens[:, None])[:, 0].isfinite().tolist()
    requests = {row: reply.request for row, reply in enumerate(replies) if sound[row]}
    drawn = [row for row, request in requests.items() if request.temperature >= _GREEDY_BELOW]
    greedy = [row for row, r in requests.items() if r.temperature < _GREEDY_BELOW and _has_penalty(r)]
    most = max(1, _LOGITS_AT_ONCE // logits.shape[1])
    for rows in (drawn, greedy):
        for start in range(0, len(rows), most):
            part = rows[start : start + most]
            own = [replies[row] for row in part]
            penalised = _penalised(logits[part].float(), own)
            tokens[part] = _draw(penalised, own) if rows is drawn else argmax(penalised)
    return [token if good else None for token, good in zip(tokens.tolist(), sound, strict=True)]


def _has_penalty(request: GenerationRequest) -> bool:
    return bool(request.repetition_penalty or request.presence_penalty or request.frequency_penalty)


def _penalised(logits: Tensor, replies: Sequence[GenerationJob]) -> Tensor:
    """In place. As in vLLM, the prompt counts only for the repetition penalty."""
    size, places = logits.shape[1], list[int]()
    factors, amounts = list[float](), list[float]()
    for row, reply in enumerate(replies):
        if not _has_penalty(request := reply.request):
            continue
        counts = Counter(reply.tokens)
        seen = {*reply.prompt}.difference(counts) if request.repetition_penalty else ()
        unwritten = [token for token in seen if token < size]  # some models read tokens that they never write
        places += [row * size + token for token in (*counts, *unwritten)]
        factors += [request.repetition_penalty or 1] * (len(counts) + len(unwritten))
        each, once = request.frequency_penalty or 0, request.presence_penalty or 0
        amounts += [each * count + once for count in counts.values()] + [0] * len(unwritten)
    if places:
        index, factor = torch.tensor(places, device=logits.device), logits.new_tensor(factors)
        old = logits.view(-1)[index]
        logits.view(-1)[index] = torch.where(old > 0, old / factor, old * factor) - logits.new_tensor(amounts)
    return logits


def _shares(logits: Tensor, requests: Sequence[GenerationRequest]) -> Tensor:
    """The tokens' probabilities after minP and topK, in vLLM's order."""
    shares = logits.div_(_column(logits, [each.temperature for each in requests])).softmax(-1)
    kept = [each.top_k if each.top_k and 0 < each.top_k < shares.shape[1] else 0 for each in requests]
    if not any(kept) and not any(each.min_p for each in requests):
        return shares
    best = shares.topk(max(1, *kept)).values
    ranks = torch.tensor(kept, device=shares.device)[:, None]
    last = best.gather(1, (ranks - 1).clamp_min(0)) * (ranks > 0)
    least = torch.maximum(last, best[:, :1] * _column(shares, [each.min_p or 0 for each in requests]))
    shares.masked_fill_(shares < least, 0)
    return shares.div_(torch.where(least > 0, shares.sum(-1, keepdim=True), 1))


def _draw(logits: Tensor, replies: Sequence[GenerationJob]) -> Tensor:
    """A race of exponential clocks. Unlike a cumulative sum, float noise hardly ever changes its winner."""
    shares, clocks = _shares(logits, [reply.request for reply in replies]), torch.empty_like(logits)
    for own, reply in zip(clocks, replies, strict=True):
        if reply.stream is None:
            reply.stream = torch.Generator(logits.device).manual_seed(reply.request.stream_seed())
        own.exponential_(generator=reply.stream)
    speeds = torch.div(shares, clocks.clamp_min_(torch.finfo(clocks.dtype).tiny), out=clocks)
    winners = argmax(speeds)
    if rows := [row for row, reply in enumerate(replies) if reply.request.top_p < 1]:
        top_p = _column(shares, [replies[row].request.top_p for row in rows])
        winners[rows] = _in_nucleus(shares[rows], speeds[rows], top_p)
    return winners


def _in_nucleus(shares: Tensor, speeds: Tensor, top_p: Tensor) -> Tensor:
    """The fastest token of each row's nucleus, with no sort.

    A winner is outside if the tokens that rank ahead of it fill the nucleus. Then only those race on, which
    on average halves their mass. Of equal tokens, the one with the lower id ranks ahead.
    """
    ids, rows = (torch.arange(size, device=shares.device) for size in reversed(shares.shape))
    winners = torch.empty_like(rows)
    while len(rows):
        winners[rows] = leaders = argmax(speeds)
        own = shares.gather(1, leaders[:, None])
        is_ahead = (shares > own) | ((shares == own) & (ids < leaders[:, None]))
        mass = (shares * is_ahead).sum(-1, keepdim=True)
        again = ((mass >= top_p) & (mass > 0))[:, 0].nonzero()[:, 0]
        rows, shares, top_p = rows[again], shares[again], top_p[again]
        speeds = torch.where(is_ahead[again], speeds[again], -1)
    return winners


def _column(like: Tensor, values: list[float]) -> Tensor:
    return like.new_tensor(values)[:, None]
