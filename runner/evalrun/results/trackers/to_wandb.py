"""Logs results to W&B. An offline run cannot be asked what it has, so our storage keeps the receipts."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import wandb

from evalrun.core.hashing import digest
from evalrun.results.trackers import content
from evalrun.results.trackers.content import Delivery, serve
from evalrun.storage import uris
from evalrun_api.summary import Summary
from evalrun_api.trackers import Wandb

STEP = "eval/step"
_FINISH_SECONDS = 60
# Our pod's machine, code and console say nothing about the model.
_ONLY_RESULTS: dict[str, Any] = {
    "console": "off",
    "silent": True,
    "disable_git": True,
    "disable_code": True,
    "disable_job_creation": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


def send(delivery: Delivery, summary: Summary) -> bool:
    settings = delivery.output.wandb
    assert settings
    if (mode := settings.mode or os.environ.get("WANDB_MODE") or "online") == "disabled":
        return False
    is_offline, step = mode in ("offline", "dryrun"), summary.provenance.step or 0
    destination = content.destination(settings, summary)
    place = {
        "base_url": settings.base_url or os.environ.get("WANDB_BASE_URL"),
        "entity": settings.entity or os.environ.get("WANDB_ENTITY"),
        "project": settings.project or os.environ.get("WANDB_PROJECT") or "evalrun",
        "run_id": settings.run_id or digest([delivery.output.uri, destination.key])[:16],
    }
    receipts = delivery.records("wandb", place, is_offline, step)
    names, sent = receipts.names(), dict[str, float]()
    for name in names:
        sent |= json.loads(receipts.read(name))["points"]
    if not (new := {key: value for key, value in content.points(summary).items() if sent.get(key) != value}):
        return False
    chosen = {name: value for name, value in place.items() if value} | _manner(settings, summary, is_offline)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = os.environ.get("WANDB_DIR") or scratch
        with wandb.init(dir=folder, settings=wandb.Settings(**_ONLY_RESULTS, **chosen)) as run:
            # W&B's own step only counts up, while checkpoints end in any order.
            for key in new:
                # In a definition, a bare dot names a part of a nested value.
                run.define_metric(key.replace(".", r"\."), step_metric=STEP)
            report = delivery.report(summary)
            pages = (
                {"eval/report": wandb.Html(report.decode(), inject=False, data_is_not_path=True)}
                if report
                else {}
            )
            run.log({STEP: step, **new, **pages})
            run.summary.update(content.facts(summary))
            written = Path(run.dir).parent
        if is_offline and folder == scratch:
            _keep(delivery, written)
    receipts.write(f"{len(names):06d}", json.dumps({"formatVersion": 1, "points": new}).encode())
    return True


def _manner(settings: Wandb, summary: Summary, is_offline: bool) -> dict[str, Any]:
    is_shared = bool(settings.run_id or settings.run_name) or summary.provenance.step is not None
    # In shared mode several processes may write to one run at a time.
    mode = "offline" if is_offline else "shared" if is_shared else "online"
    manner = {"mode": mode, "finish_timeout": _FINISH_SECONDS, "finish_timeout_raises": True}
    if settings.run_id:  # the run's name and its end are the training's
        return manner | {"x_primary": False, "x_update_finish_state": False, "x_label": "evalrun"}
    return manner | {"run_name": content.destination(settings, summary).name, "run_job_type": "eval"}


def _keep(delivery: Delivery, run_folder: Path) -> None:
    """A pod's disk goes with it."""
    name = f"{run_folder.name}-{digest(str(run_folder))[:6]}"  # two pods may start in the same second
    for file in [*run_folder.glob("files/**/*"), *run_folder.glob("*.wandb")]:
        if file.is_file():
            target = uris.join(delivery.output.uri, "wandb", name, str(file.relative_to(run_folder)))
            delivery.files.write(target, file)


if __name__ == "__main__":
    serve(send)
