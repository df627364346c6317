"""An execution's identity: which edits of a spec start a new one."""

import hashlib
import json
from typing import Any

from evalrun_api.spec import EvalRunSpec

_ACCESS_FIELDS: dict[str, Any] = {
    "display_name": True,
    "token_secret_ref": True,
    "endpoint": {
        "concurrency",
        "api_key_secret_ref",
        "timeout_seconds",
        "max_retries",
        "wait_seconds",
        "headers_from_env",
        "ca_bundle",
        "token_budget",
        "prices",
        "batch",
    },
}
_WITHOUT_EFFECT_ON_RESULTS: dict[str, Any] = {
    "model": _ACCESS_FIELDS,
    "judge": _ACCESS_FIELDS,
    "evaluators": {"__all__": {"weight"}},
    "storage": {"secret_ref", "ca_bundle"},
    "output": {"mlflow", "wandb"},
    "max_cost": True,
    "shared_cap": True,
    **dict.fromkeys(("shards", "resources", "pod", "stages", "suspend", "webhooks", "ignore_defaults"), True),
    **dict.fromkeys(("queue", "deadline_seconds", "stall_seconds", "keep_jobs_seconds", "nodes"), True),
}


def execution_id(uid: str, spec: EvalRunSpec) -> str:
    """Defaults are left out, so that a field added by a later release reruns nothing."""
    fields = spec.model_dump(mode="json", exclude=_WITHOUT_EFFECT_ON_RESULTS, exclude_defaults=True)
    fields = {name: value for name, value in fields.items() if value != {}}
    return hashlib.sha256(json.dumps([uid, fields], sort_keys=True).encode()).hexdigest()[:16]
