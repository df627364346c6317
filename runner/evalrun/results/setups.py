"""How two results' setups differ. Gates, comparisons, tables and the viewer all ask here."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evalrun.results import formatting
from evalrun_api.harnesses import LM_EVAL
from evalrun_api.model import Generation
from evalrun_api.provenance import Provenance, Setup

WHOLE = "hash"
"""Names the hash of a whole part, which shows that it differs but not where."""
JUDGE = "judge"
"""Starts the name of all that describes the judge."""
FILE = "the file "
"""Starts the name of a file that scoring read. Which are read can depend on the rows and the replies."""
_DEFAULT = "the default"
_LM_EVAL_HASH = "their text or the task's generation settings"


@dataclass(frozen=True)
class Differences:
    """Of each part, what differs, in words."""

    rows: list[str]
    prompts: list[str]
    generation: list[str]
    scoring: list[str]
    """The helping models included. With any, the figures do not compare."""
    environment: list[str]

    @property
    def obstacle(self) -> str | None:
        return f"the scoring differs{_within(self.scoring)}" if self.scoring else None

    def notes(self) -> list[str]:
        """What differs without keeping the figures from being compared."""
        parts = {"rows": self.rows, "prompts": self.prompts, "generation settings": self.generation}
        return [
            f"the {part} differ{_within(found)}" for part, found in parts.items() if found
        ] + self.environment


def differences(first: Provenance, second: Provenance, label: str, metric: str | None = None) -> Differences:
    """Without `metric`, of the scoring only what bears on every metric."""
    setups = [each.evaluators[label].setup for each in (first, second)]
    if not setups[0] or not setups[1]:
        judged = _judged(first, label) | _judged(second, label)
        before, after = (_as_earlier_releases_kept(each, label, judged) for each in (first, second))
        knows_generation = all(each.evaluators[label].generation for each in (first, second))
    else:
        before, after, knows_generation = setups[0], setups[1], True
    scoring = _changed(before.scoring, after.scoring) + _changed(before.models, after.models)
    if metric:
        scoring += _changed(*(each.metric_scoring.get(metric, {}) for each in (before, after)))
        old, new = (each.evaluators[label].metrics.get(metric) for each in (first, second))
        if old and new and (old.aggregate, old.lower_is_better) != (new.aggregate, new.lower_is_better):
            scoring.append(f"how the rows of {metric} add up")
    environment = _changed(before.environment, after.environment)
    return Differences(
        rows=_changed(before.rows, after.rows),
        prompts=_changed(before.prompts, after.prompts),
        generation=_changed(before.generation, after.generation) if knows_generation else [],
        scoring=scoring,
        environment=[f"the environment differs{_within(environment)}"] * bool(environment)
        + _versions(first, second),
    )


def numbered(origins: Sequence[Provenance], label: str, metric: str) -> list[int]:
    """From 1. Results share a number if they had the same rows, prompts, generation settings and scoring."""
    firsts: dict[str, list[tuple[Provenance, int]]] = defaultdict(list)
    known: dict[str, int] = {}
    numbers, count = [], 0
    for origin in origins:
        described = origin.evaluators[label]
        # Thousands of results have few setups between them.
        key = described.model_dump_json(exclude={"dataset", "first_prompt", "columns"}) + repr(origin.judge)
        if key not in known:
            same_rows = firsts[described.data_hash]
            number = next((n for other, n in same_rows if _are_alike(other, origin, label, metric)), None)
            if number is None:
                same_rows.append((origin, number := (count := count + 1)))
            known[key] = number
        numbers.append(known[key])
    return numbers


def _are_alike(first: Provenance, second: Provenance, label: str, metric: str) -> bool:
    found = differences(first, second, label, metric)
    return not (found.prompts or found.generation or found.scoring)


def _changed(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    found = []
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name, _DEFAULT), after.get(name, _DEFAULT)
        if old != new and not (name.startswith(FILE) and _DEFAULT in (old, new)):
            is_readable = name != WHOLE and not _is_hash(old) and not _is_hash(new)
            found.append(f"{name} (from {old} to {new})" if is_readable else name)
    return found


def _is_hash(value: str) -> bool:
    return len(value) > 80 or (len(value) >= 16 and set(value) <= set("0123456789abcdef"))


def _within(found: Sequence[str]) -> str:
    named = [each for each in found if each != WHOLE]
    return formatting.inert(f" in {formatting.listed(named)}") if named else ""


def _versions(first: Provenance, second: Provenance) -> list[str]:
    """What an endpoint calls its version names its model, so it tells something only of one model."""
    pairs = {
        f"the {name} versions": (first.versions.get(name), second.versions.get(name))
        for name in ("evalrun", "math-verify")
    }
    old, new = (" and ".join(sorted(set(e.inference.engine_versions) - {"unknown"})) for e in (first, second))
    served = [(m.name, m.source) for m in (first.model, second.model) if m and m.engine == "openai"]
    if not served:
        pairs["the engine versions"] = old, new
    elif len(served) == 2 and served[0] == served[1]:
        pairs["the versions that the endpoint reports"] = old, new
    return [
        formatting.inert(f"{name} differ: {before} in the first, {after} in the second")
        for name, (before, after) in pairs.items()
        if before and after and before != after
    ]


def _judged(origin: Provenance, label: str) -> set[str]:
    described = origin.evaluators[label]
    if setup := described.setup:
        return {m for m, parts in setup.metric_scoring.items() if any(n.startswith(JUDGE) for n in parts)}
    return {name for name in described.metrics if name.endswith("_judge")}


def _as_earlier_releases_kept(origin: Provenance, label: str, judged: set[str]) -> Setup:
    """They stored no setup, but these parts of it, and every result still has them."""
    described, defaults, judge = origin.evaluators[label], Generation().model_dump(), {}
    if origin.judge and origin.judge.weights_hash:
        judge = {"judge's weights": origin.judge.weights_hash + (origin.judge.adapter_hash or "")}
    elif origin.judge:
        judge = {"judge.name": origin.judge.name, "judge.endpoint.url": origin.judge.source or ""}
    return Setup(
        prompts={
            _LM_EVAL_HASH if described.dataset.startswith(LM_EVAL.scheme) else WHOLE: described.prompt_hash
        },
        generation={
            f"generation.{name}": json.dumps(value)
            for name, value in (described.generation or {}).items()
            if value is not None and value != defaults.get(name)
        },
        metric_scoring=dict.fromkeys(judged, judge),
    )
