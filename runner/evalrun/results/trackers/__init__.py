"""Sending a result to MLflow or W&B.

A tracker's library runs in a process of its own. So it can be given up on when its server hangs, and it
never meets the state of a training that uses the same library.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from evalrun.core import extras, watchdog
from evalrun.core.errors import RunFailed
from evalrun.results.trackers.content import Delivery, Receipt
from evalrun_api import trackers
from evalrun_api.spec import EvalRunSpec
from evalrun_api.summary import Summary

TrackerName = Literal["mlflow", "wandb"]
TITLES: dict[TrackerName, str] = {"mlflow": "MLflow", "wandb": "W&B"}
SECONDS_A_RESULT = 120.0

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_INIT_TIMEOUT": "30",
}
# A training sets these for its own run, and its children inherit them.
_OF_ANOTHER_RUN = ("WANDB_SERVICE", "WANDB_RUN_ID", "WANDB_NAME", "WANDB_RESUME", "WANDB_SWEEP_ID")
_SECRETS = (trackers.MLFLOW_TOKEN, trackers.WANDB_API_KEY, "MLFLOW_TRACKING_PASSWORD", "DATABRICKS_TOKEN")


def named_in(spec: EvalRunSpec) -> list[TrackerName]:
    return [name for name in TITLES if getattr(spec.output, name)]


def send(name: TrackerName, spec: EvalRunSpec, summaries: Sequence[Summary]) -> int:
    """Returns how many of the results were new to the tracker."""
    extras.require(name, (name,), f"spec.output.{name}")
    delivery = Delivery(output=spec.output, storage=spec.storage, summaries=list(summaries))
    environment = {key: value for key, value in os.environ.items() if key not in _OF_ANOTHER_RUN}
    # A Secret made from a file usually ends in a newline.
    secrets = {key: value for key in _SECRETS if (value := os.environ.get(key, "").strip())}
    seconds = SECONDS_A_RESULT * len(summaries)
    try:
        with watchdog.on(TITLES[name]):
            ended = subprocess.run(
                [sys.executable, "-P", "-m", f"{__name__}.to_{name}"],
                input=delivery.model_dump_json().encode(),
                env=_DEFAULTS | environment | secrets,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                timeout=seconds,
            )
    except subprocess.TimeoutExpired:
        raise RunFailed(f"it did not finish within {seconds:g} s", "TrackerFailed") from None
    receipt = Receipt(error=f"its client ended with code {ended.returncode}")
    with suppress(ValueError):
        receipt = Receipt.model_validate_json(ended.stdout.strip().rpartition(b"\n")[2])
    if error := receipt.error:
        for secret in secrets.values():
            error = error.replace(secret, "***")
        raise RunFailed(" ".join(error.split())[:400], "TrackerFailed")
    return receipt.new
