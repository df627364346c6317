"""freeform: an open question, checked by a pattern, keywords, a rubric or a JSON schema."""

import json
from typing import Any

from evalrun.answers import json_schema
from evalrun.core.errors import InvalidRow
from evalrun.core.values import as_structure
from evalrun.datasets import as_text
from evalrun.evaluators.builtin.types.base import CONTEXT_BLOCK, Cells, EvalType, Keys, texts
from evalrun.evaluators.builtin.types.tool_schemas import unpadded
from evalrun_api.evaluator import Evaluator

_METRIC_BY_KEY = {
    "pattern": "regex",
    "keywords": "keywords",
    "rubric": "rubric_judge",
    "schema": "json_schema",
}
_TEMPLATE = CONTEXT_BLOCK + (
    "{% if not is_chat %}Question: {% endif %}{{ question }}"
    "{% if schema is defined %}\n\nAnswer with only JSON that fits this schema:\n{{ schema }}{% endif %}"
    "{% if not is_chat %}\nAnswer:{% endif %}"
)


def _read(cells: Cells) -> Keys:
    keys = {
        "pattern": as_text(cells.get("pattern")),
        "keywords": texts(cells.get("keywords")),
        "rubric": "\n".join(texts(cells.get("rubric"))) or cells.evaluator.rubric or "",
    }
    # Unless it is asked for, a column of this name may be anything, such as a database's tables.
    evaluator, value = cells.evaluator, cells.get("schema")
    is_named = "schema" in evaluator.dataset.keys or "schema" in evaluator.dataset.derive
    is_only_check = not evaluator.metrics and not any(keys.values()) and value is not None
    is_wanted = is_named or is_only_check or "json_schema" in evaluator.metrics
    return keys | ({"schema": _schema(value)} if is_wanted else {})


def _schema(value: Any) -> str:
    """As text, which a template can show."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return ""
    if not isinstance(schema := as_structure(value), dict | bool):
        raise InvalidRow("invalid_schema", f"schema must be a JSON object, not {value!r:.80}")
    json_schema.validator(text := json.dumps(unpadded(schema), ensure_ascii=False))
    return text


def _default_metric(evaluator: Evaluator, keys: Keys) -> str:
    given = [key for key in _METRIC_BY_KEY if key in evaluator.dataset.keys]
    given += ["rubric"] if evaluator.rubric else [key for key in _METRIC_BY_KEY if keys.get(key)]
    return _METRIC_BY_KEY[given[0] if given else "pattern"]


FREEFORM = EvalType(
    name="freeform",
    keys=("pattern", "keywords", "rubric"),
    rare_keys=("schema",),
    read=_read,
    default_metric=_default_metric,
    template=_TEMPLATE,
)
