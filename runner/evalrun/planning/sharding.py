"""The order of the requests, and which shard takes each.

Requests are sorted so that those with a common prefix are neighbours. Each gets a position from 0
to 1, its share of the cost so far, and a shard takes one stretch of positions. So one plan serves
any number of shards. Each kind of request is spread on its own, since their costs do not compare.
"""

import json
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import groupby
from os.path import commonprefix

from evalrun.requests import GenerationRequest, LikelihoodRequest, Request

# Costs are in characters of prompt. A generated token is about four, and takes a pass of its own.
_COST_OF_AN_OUTPUT_TOKEN = 8


@dataclass(frozen=True, slots=True)
class Placed:
    key: str
    request: Request
    position: float
    is_missing: bool


def shard_at(position: float, shards: int) -> int:
    return min(int(position * shards), shards - 1)


def place(requests: Mapping[str, Request], missing: Set[str], shares_prefixes: bool) -> Iterator[Placed]:
    ordered = sorted(requests.items(), key=lambda item: (_kind(item[1]), *_texts(item[1]), item[0]))
    for _, of_kind in groupby(ordered, key=lambda item: _kind(item[1])):
        families = [list(family) for _, family in groupby(of_kind, key=lambda item: _family(*item))]
        costs = _costs(
            [[request for key, request in family if key in missing] for family in families], shares_prefixes
        )
        total, spent = sum(costs) or 1, 0
        for family, cost in zip(families, costs, strict=True):
            yield from (
                Placed(key, request, (spent + cost / 2) / total, key in missing) for key, request in family
            )
            spent += cost


def _kind(request: Request) -> tuple[str, int]:
    return type(request).__name__, request.max_tokens if isinstance(request, GenerationRequest) else 0


def _family(key: str, request: Request) -> str:
    """The choices of one question stay in one shard."""
    return request.context if isinstance(request, LikelihoodRequest) else key


def _texts(request: Request) -> tuple[str, str]:
    if isinstance(request, LikelihoodRequest):
        return request.context, request.continuation
    if isinstance(request, GenerationRequest):
        return request.prompt if isinstance(request.prompt, str) else json.dumps(request.prompt), ""
    return request.text, ""


def _costs(families: Sequence[Sequence[Request]], shares_prefixes: bool) -> list[int]:
    costs, previous = [], ""
    for family in families:
        cost = 0
        for request in family:
            text = "".join(_texts(request))
            shared = len(commonprefix([previous, text])) if shares_prefixes else 0  # noqa: RUF071
            cost += 1 + len(text) - shared
            cost += _COST_OF_AN_OUTPUT_TOKEN * _kind(request)[1]
            previous = text
        costs.append(cost)
    return costs
