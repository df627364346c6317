"""What a run would ask and the most that it can cost. No model is asked, and no plan is stored."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from evalrun.plan import spending
from evalrun.plan.draft import Draft, draft
from evalrun.plan.execution import Execution, Role
from evalrun.stages import conversations
from evalrun.stages.estimate import counts
from evalrun.stages.estimate.counts import ForeseenLedger, Needs, RequestTotals, judge_needs

_COSTS = "max_cost", "max_cost_if_thinking"


class RunEstimate(Needs):
    """The requests and tokens are the model's. maxCost covers the judge too."""

    format_version: Literal[1] = 1
    judge: Needs | None = None
    cost_cap: float | None = None
    notes: list[str]


class FleetEstimate(RunEstimate):
    runs: dict[str, RunEstimate]

    @classmethod
    def of(
        cls, runs: Mapping[str, RunEstimate], unknown: Sequence[str], is_priced: bool, cap: float | None
    ) -> Self:
        """`unknown` are notes on runs that cannot be estimated yet, and `is_priced` whether those cost."""
        judges = [run.judge for run in runs.values() if run.judge]
        whole = _sum(runs.values())
        return cls(
            **dict(whole)
            | {name: cap for name in _COSTS if getattr(whole, name) is None or (unknown and is_priced)},
            cost_cap=cap,
            judge=_sum(judges) if judges else None,
            notes=[*unknown, *dict.fromkeys(note for run in runs.values() for note in run.notes)],
            runs=dict(runs),
        )


@dataclass(frozen=True)
class _Drafting(Execution):
    """Its plan's files are read where they were drafted."""

    folder: str = ""

    def uri(self, *names: str) -> str:
        return str(Path(self.folder, *names[2:])) if names[:1] == ("plans",) else super().uri(*names)


def run(execution: Execution) -> RunEstimate:
    with tempfile.TemporaryDirectory() as folder:
        drafting = _Drafting(execution.run, execution.id, execution.origin, folder=folder)
        drafted = draft(drafting, Path(folder))
        for error in drafted.model_errors:
            raise error
        conversations.replay_planned(drafting, drafted.plan, drafted.requests)
        ledger = ForeseenLedger(drafting, drafted)
        found: dict[Role, Needs] = {"model": _model_needs(drafting, drafted, ledger)}
        if drafted.plan.judge:
            found["judge"] = judge_needs(drafting, drafted.plan, ledger)
    return _priced(execution, found, has_images=bool(drafted.plan.most_images))


def _model_needs(execution: Execution, drafted: Draft, ledger: ForeseenLedger) -> Needs:
    model = drafted.plan.model
    tokenizer = counts.tokenizer(execution.model_storage("model"), model) if model else None
    missing = (request for _, key, request in drafted.requests if key not in ledger.stored)
    return counts.needs(len(drafted.requests), missing, tokenizer)


def _priced(execution: Execution, found: dict[Role, Needs], has_images: bool) -> RunEstimate:
    spec, notes = execution.spec, list[str]()
    endpoints = spending.endpoints(spec)
    for role, needs in found.items():
        endpoint, prompt, output = endpoints.get(role), needs.max_prompt_tokens, needs.max_output_tokens
        cost = None if endpoint and (needs.requests.missing or output is None) else 0.0
        more = 0.0
        if prompt is None or output is None:
            notes.append(
                f"The {role}'s figures leave out turns that depend on how a conversation goes. "
                "Only spec.maxCost bounds those."
            )
        elif endpoint and endpoint.prices:
            cost = round(endpoint.prices.most(prompt, output, in_batch=endpoint.batch), spending.DIGITS)
            if spare := needs.spare_thinking_tokens:  # a reply that was cut off is then asked for again
                more = endpoint.prices.most(prompt, output + spare, in_batch=endpoint.batch)
        elif cost is None:
            notes.append(f"The cost is unknown without {role}.endpoint.prices.")
        found[role] = needs.model_copy(
            update={"max_cost": cost, "max_cost_if_thinking": None if cost is None else cost + more}
        )
    if not endpoints.keys() & found.keys():
        notes.append("No endpoint is asked. The time of your own machines has no price here.")
    if has_images:
        notes.append("promptTokens leaves out the images. The most that each can take is in maxPromptTokens.")
    whole = _sum(found.values())
    shared = spec.shared_cap.max_cost if spec.shared_cap else None
    cap = min(filter(None, (spec.max_cost, shared)), default=None)
    return RunEstimate(
        **dict(found["model"])
        | {name: cap if (most := getattr(whole, name)) is None else most for name in _COSTS},
        judge=found.get("judge"),
        cost_cap=cap,
        notes=notes,
    )


def _sum(parts: Iterable[Needs]) -> Needs:
    parts = list(parts)

    def total(field: str) -> Any:
        values = [getattr(each, field) for each in parts]
        return None if None in values else round(sum(values), spending.DIGITS)

    return Needs(
        requests=RequestTotals(
            total=sum(each.requests.total for each in parts),
            missing=sum(each.requests.missing for each in parts),
        ),
        prompt_tokens_exact=all(each.prompt_tokens_exact for each in parts),
        **{
            name: total(name)
            for name in (
                "prompt_tokens",
                "max_prompt_tokens",
                "max_output_tokens",
                "spare_thinking_tokens",
                *_COSTS,
            )
        },
    )
