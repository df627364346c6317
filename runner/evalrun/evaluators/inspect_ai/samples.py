"""A task's samples as rows, and the checks that need no Inspect."""

import json
from collections.abc import Sequence
from typing import Any

from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.core.hashing import digest
from evalrun.core.requests import Message
from evalrun.evaluators.inspect_ai import names
from evalrun.tasks.rows import selection
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Evaluator
from evalrun_api.inspect_task import CONFIG_NAMES

_FIELDS = {"label", "inspect", "eval_type", "definition", "metrics", "generation", "group_by", "cluster_by"}
_FIELDS |= {"weight", "max_invalid", "output_columns", "dataset", "overall", "grade_truncated"}


def check(evaluator: Evaluator) -> None:
    assert evaluator.inspect
    stray = [*evaluator.model_dump(exclude=_FIELDS, exclude_defaults=True).items()]
    fields = evaluator.dataset.model_dump(exclude={"uri", "limit", "sample"}, exclude_defaults=True)
    stray += [(f"dataset.{name}", value) for name, value in fields.items()]
    if name := next((name for name, value in stray if value != {}), None):
        raise InvalidInput(
            f"{name} does not go with inspect: the task supplies that. Remove it.", "InvalidSpec"
        )
    # Refused before it downloads its data or builds an image. With arguments, it may do without.
    described = names.description(task := evaluator.inspect.task)
    is_alone = len(described.get("tasks", [])) == 1 and not evaluator.inspect.args
    if is_alone and (described.get("metadata") or {}).get("sandbox"):
        message = f"The task {task} needs a Docker sandbox, which evalrun does not provide."
        raise InvalidInput(f"{message} Run it with `inspect eval`.", "UnsupportedTask")


def config_of(evaluator: Evaluator) -> dict[str, Any]:
    """What the manifest lays over the task's GenerateConfig."""
    assert evaluator.inspect
    given = evaluator.generation.model_dump(exclude_defaults=True)
    return evaluator.inspect.config | {
        theirs: given[ours] for ours, theirs in CONFIG_NAMES.items() if ours in given
    }


def rows(evaluator: Evaluator, samples: Sequence[dict[str, Any]]) -> list[tuple[Row, dict[str, Any]]]:
    found = [(_row(evaluator, each), each) for each in samples]
    if not evaluator.dataset.sample:
        return found
    drawn = selection.draw(evaluator.dataset.sample, ((row.id, row.group or "") for row, _ in found))
    return [each for position, each in enumerate(found) if position in drawn]


def first_messages(sample: dict[str, Any]) -> list[Message]:
    """Only their text."""
    if isinstance(sample["input"], str):
        return [{"role": "user", "content": sample["input"]}]
    return [{"role": each["role"], "content": _text(each["content"])} for each in sample["input"]]


def finite(value: Any) -> Any:
    """With null for NaN, which samples.jsonl cannot hold."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


def _text(content: str | list[dict[str, Any]]) -> str:
    return (
        content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)
    )


def _row(evaluator: Evaluator, sample: dict[str, Any]) -> Row:
    shown = sample | ({} if isinstance(sample["input"], str) else {"input": first_messages(sample)})
    content = {name: sample.get(name) for name in ("input", "choices", "target")}
    row = Row(f"sample {sample['id']}", finite(shown), digest(content), {"id": sample["id"]})
    try:
        row.group = _metadata(sample, evaluator.group_by, "groupBy")
        row.cluster = _metadata(sample, evaluator.cluster_by, "clusterBy")
    except InvalidRow as cause:
        row.refuse(cause)
    return row


def _metadata(sample: dict[str, Any], name: str | None, field: str) -> str | None:
    if name is None:
        return None
    metadata = sample.get("metadata", {})
    if (value := metadata.get(name.removeprefix("metadata."))) is None:
        message = f"{field} names {name}, but the sample's metadata has {', '.join(metadata) or 'nothing'}"
        raise InvalidRow("missing_column", message)
    return value if isinstance(value, str) else json.dumps(value)
