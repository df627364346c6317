"""The record of an evaluator's setup: what the spec shows, what its scorer adds, and the judge."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from evalrun.core.hashing import digest
from evalrun.evaluators import part_of
from evalrun.models.pinning import PinnedModel
from evalrun.plan.format import Plan
from evalrun.results.setups import JUDGE, WHOLE
from evalrun.storage import uris
from evalrun.tasks.protocol import Scorer
from evalrun_api.model import Judge
from evalrun_api.provenance import Setup

_LONGEST_SHOWN = 60
_JUDGE_ACCESS = {
    **dict.fromkeys(("display_name", "token_secret_ref", "reuse", "engine", "chat_template_uri"), True),
    "endpoint": {
        *("url", "concurrency", "api_key_secret_ref", "timeout_seconds", "max_retries"),
        *("ca_bundle", "token_budget", "prices", "batch"),
    },
}
_JUDGE_FILES = dict.fromkeys(("name", "revision", "adapter", "tokenizer", "base_config"), True)
_MAY_HOLD_SECRETS = ("headers", "engineArgs", "args", "config", "metadata")


def of(plan: Plan, scorer: Scorer, judge: Judge | None) -> Setup:
    own = scorer.setup()
    parts: dict[str, dict[str, str]] = {
        name: dict(getattr(own, name)) for name in Setup.model_fields if name != "metric_scoring"
    }
    parts["prompts"] = parts["prompts"] or {WHOLE: plan.evaluators[scorer.evaluator.label].prompt_hash}
    for field, value in _settings(scorer.evaluator):
        if part := part_of(field):
            parts[part][field] = _shown(field, value)
    by_metric = dict(own.metric_scoring)
    if judge and plan.judge:
        described = _judge(judge, plan.judge)
        by_metric |= {m.name: by_metric.get(m.name, {}) | described for m in scorer.metrics if m.uses_judge}
    return Setup(**parts, metric_scoring=by_metric)


def _judge(judge: Judge, pinned: PinnedModel) -> dict[str, str]:
    """One on an engine of ours is known by its files, wherever they lie."""
    left_out = _JUDGE_ACCESS if judge.endpoint else _JUDGE_ACCESS | _JUDGE_FILES
    found = {f"{JUDGE}.{field}": _shown(field, value) for field, value in _settings(judge, left_out)}
    if judge.endpoint:
        found[f"{JUDGE}.endpoint.url"] = uris.shown(judge.endpoint.url).rstrip("/")
    files = {
        "weights": pinned.raw or pinned.weights,
        "adapter": pinned.adapter,
        "tokenizer": pinned.tokenizer,
    }
    found |= {f"{JUDGE}'s {name}": each.identity for name, each in files.items() if each}
    if pinned.template:
        found[f"{JUDGE}'s chat template"] = digest(pinned.template.text)
    return found


def _settings(section: BaseModel, left_out: Mapping[str, Any] | None = None) -> Iterator[tuple[str, Any]]:
    """By dotted path. Defaults are left out, so that a field of a later release makes no difference."""
    return _flat(section.model_dump(mode="json", exclude=left_out, exclude_defaults=True), "")


def _flat(fields: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _shown(field: str, value: Any) -> str:
    text = json.dumps(value)
    is_private = not isinstance(value, int | float) and any(n in _MAY_HOLD_SECRETS for n in field.split("."))
    return digest(value) if is_private or len(text) > _LONGEST_SHOWN else text
