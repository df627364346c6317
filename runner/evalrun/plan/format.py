"""The plan's format. plan.json is written last, and names the folder with the rows and the requests."""

import gzip
import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from evalrun.cache.responses import ResponseCache
from evalrun.core.errors import RunFailed
from evalrun.core.images import ReadImage, image_file
from evalrun.models.pinning import PinnedModel
from evalrun.plan.execution import Execution, Role
from evalrun.results.reader import Result
from evalrun.storage import NotFound, Storage, uris
from evalrun.tasks.protocol import PlannedTask, Scorer, TaskFiles
from evalrun.tasks.rows.row import Row
from evalrun_api.base import Record
from evalrun_api.evaluator import Evaluator
from evalrun_api.provenance import Setup

PLAN_FILE = "plan.json"
REQUESTS_FILE = "requests.jsonl.gz"
_ROW_DEFAULTS = list(asdict(Row("", {})).items())
NEEDED_TURNS = "turns"
"""A folder with an empty file for each folder of turns that the plan replays."""


class EvaluatorPlan(Record):
    metrics: list[str]
    rows: int
    invalid: int
    data_hash: str
    prompt_hash: str
    """Of the prompt's settings and examples, but not of a model's chat template."""
    first_prompt: str | None
    notes: dict[str, int]
    state: str = ""
    """The task's own."""
    setup: Setup = Setup()
    has_files: bool = False
    warnings: list[str] = Field(default=[])

    def task(self, evaluator: Evaluator, files: TaskFiles) -> PlannedTask:
        return PlannedTask(evaluator, self.metrics, self.state, self.setup, files)


class Plan(Record):
    format_version: Literal[1] = 1
    id: str
    """The execution's id, a dash, and a random part: two prepare pods never write to one folder."""
    created_at: str
    model: PinnedModel | None
    judge: PinnedModel | None
    evaluators: dict[str, EvaluatorPlan]
    baselines: dict[str, Result | None]
    longest_request: int | None = None
    """For vLLM: no request to the model has more tokens, its reply included. None: the whole window."""
    longest_scored: int | None = None
    """The same among the requests for likelihoods; 0 with none."""
    most_images: int = 0
    """In one request to the model."""
    warnings: list[str] = Field(default=[])
    """Those of prepare that belong to no evaluator."""

    def pinned(self, role: Role) -> PinnedModel:
        model = self.judge if role == "judge" else self.model
        assert model
        return model


def task_of(execution: Execution, plan: Plan, evaluator: Evaluator) -> PlannedTask:
    planned, uri = plan.evaluators[evaluator.label], file_uri(execution, plan, files_archive(evaluator.label))

    def fetch(folder: Path) -> None:
        if planned.has_files:
            with execution.storage.local_copy(uri) as archive:
                shutil.unpack_archive(archive, folder, "zip")

    return planned.task(evaluator, TaskFiles(fetch))


def scorer_of(execution: Execution, plan: Plan, evaluator: Evaluator) -> Scorer:
    from evalrun.evaluators import scorer_for  # slow to import, and infer seldom needs it

    return scorer_for(task_of(execution, plan, evaluator))


def files_archive(label: str) -> str:
    return f"{label}.files.zip"


def rows_file(label: str) -> str:
    return f"{label}.rows.jsonl.gz"


def file_uri(execution: Execution, plan: Plan, *names: str) -> str:
    return execution.uri("plans", plan.id, *names)


def cache_of(execution: Execution, model: PinnedModel) -> ResponseCache:
    return ResponseCache(
        execution.storage, execution.spec.output.uri, model.key, model.engine_description.is_remote
    )


def load(execution: Execution) -> Plan:
    try:
        return Plan.model_validate(json.loads(execution.storage.read(execution.uri(PLAN_FILE))))
    except NotFound as error:
        message = (
            f"The plan {execution.uri(PLAN_FILE)} is gone. On a cluster, output.uri must be on S3 or on a "
        )
        raise RunFailed(message + "volume that all pods share.", "PlanNotFound") from error


def read_lines(execution: Execution, plan: Plan, name: str) -> Iterator[Any]:
    return lines_at(execution.storage, file_uri(execution, plan, name))


def lines_at(storage: Storage, uri: str) -> Iterator[Any]:
    with storage.local_copy(uri) as path, gzip.open(path, "rt") as lines:
        yield from map(json.loads, lines)


def read_rows(execution: Execution, plan: Plan, label: str) -> Iterator[Row]:
    return (Row(**fields) for fields in read_lines(execution, plan, rows_file(label)))


def row_line(row: Row) -> str:
    """Defaults are left out: most fields have theirs, and each stage reads every line."""
    fields = {name: value for name, default in _ROW_DEFAULTS if (value := getattr(row, name)) != default}
    return json.dumps({"place": row.place, "columns": row.columns} | fields) + "\n"


def conversation_store(execution: Execution, plan: Plan, role: Role) -> ResponseCache:
    """Conversations that have ended. Tools and scorers had a part in them, so they serve this plan alone."""
    return ResponseCache(execution.storage, file_uri(execution, plan), role)


def note_need(execution: Execution, plan: Plan, folder_name: str) -> None:
    execution.storage.write(file_uri(execution, plan, NEEDED_TURNS, folder_name), b"")


def image_reader(execution: Execution, plan: Plan) -> ReadImage | None:
    """The copies of the rows' images, which lie beside the plan. None where no request has an image."""
    return partial(_read, execution.storage, file_uri(execution, plan)) if plan.most_images else None


def _read(storage: Storage, folder: str, content_hash: str) -> bytes:
    try:
        return storage.read(uri := uris.join(folder, image_file(content_hash)))
    except NotFound as error:
        raise RunFailed(f"The plan's image {uri} is gone. Set spec.rerun.", "PlanNotFound") from error
