"""Planning one evaluator: its rows checked and written down, its requests rendered."""

import gzip
import hashlib
import json
from collections.abc import Set

from evalrun.cache.encoding import key_of
from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.core.requests import GenerationRequest, LikelihoodRequest, Request
from evalrun.core.warnings import collected, warn
from evalrun.engines.stopping import opens_thinking
from evalrun.plan.draws import Draws
from evalrun.plan.format import EvaluatorPlan, row_line, rows_file
from evalrun.plan.invalid_rows import InvalidRows
from evalrun.plan.spool import RequestSpool
from evalrun.results.columns import added_names
from evalrun.storage import uris
from evalrun.tasks.protocol import PlanInputs, Requirements, Task
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Evaluator

MOST_GROUPS = 1000


class EvaluatorPlanner:
    def __init__(self, task: Task, requests: RequestSpool) -> None:
        self._task, self._requests = task, requests
        self._first_request: Request | None = None
        self._invalid, self._draws = InvalidRows(), Draws()
        self._groups: set[str | None] = set()
        self._data_hash = hashlib.sha256()

    def write_rows(self, inputs: PlanInputs) -> tuple[EvaluatorPlan, Requirements]:
        with collected(self._task.evaluator.label) as warnings:
            planned, needs = self._write_rows(inputs)
        return planned.model_copy(update={"warnings": warnings}), needs

    def _write_rows(self, inputs: PlanInputs) -> tuple[EvaluatorPlan, Requirements]:
        evaluator, rows = self._task.evaluator, self._task.rows(inputs)
        added = _added_columns(evaluator)
        with gzip.open(inputs.folder / rows_file(evaluator.label), "wt", compresslevel=1) as file:
            for row in rows:
                _check_columns_are_free(row, added)
                self._plan_row(row)
                file.write(row_line(row))
        self._check_invalid_rows()
        needs = self._task.requirements()
        self._data_hash.update(needs.files_hash.encode())
        planned = EvaluatorPlan(
            metrics=[metric.name for metric in self._task.metrics],
            rows=self._invalid.rows,
            invalid=self._invalid.counts.total(),
            data_hash=self._data_hash.hexdigest()[:32],
            prompt_hash=needs.prompt_hash,
            first_prompt=_prompt_text(self._first_request) if self._first_request else None,
            notes=dict(needs.notes),
            state=needs.state,
        )
        return planned, needs

    def _plan_row(self, row: Row) -> None:
        try:
            if not row.error:
                self._add_requests(row)
        except InvalidRow as cause:
            row.refuse(cause)
        self._invalid.add(row.place, row.error, row.error_message)
        self._data_hash.update(row.id.encode())
        self._groups.add(row.group)
        if len(self._groups) > MOST_GROUPS:
            raise InvalidInput(f"groupBy {self._task.evaluator.group_by} has more than {MOST_GROUPS} values.")

    def _add_requests(self, row: Row) -> None:
        for name, requests in self._draws.own(row.id, self._task.requests(row)).items():
            row.requests[name] = [key_of(request) for request in requests]
            for key, request in zip(row.requests[name], requests, strict=True):
                self._requests.add(key, request)
            self._first_request = self._first_request or requests[0]
            if isinstance(requests[0], GenerationRequest) and isinstance(requests[0].prompt, str):
                row.thinking_open = opens_thinking(requests[0].prompt)

    def _check_invalid_rows(self) -> None:
        invalid, evaluator = self._invalid, self._task.evaluator
        if not invalid.to_score:
            raise InvalidInput(f"{uris.shown(evaluator.dataset.uri)} has no rows to score.", "InvalidData")
        if invalid.are_too_many(evaluator.max_invalid):
            reason = "MissingColumn" if invalid.counts["missing_column"] == invalid.rows else "InvalidData"
            raise InvalidInput(invalid.describe(evaluator.max_invalid), reason)
        if invalid.invalid:
            warn(invalid.describe(evaluator.max_invalid))


def _added_columns(evaluator: Evaluator) -> Set[str]:
    names = added_names(evaluator.output_columns)
    if evaluator.is_recorded:
        del names["generated"]
    if len(set(names.values())) < len(names):
        raise InvalidInput("outputColumns gives two columns the same name.", "InvalidSpec")
    return set(names.values())


def _check_columns_are_free(row: Row, added: Set[str]) -> None:
    if not added.isdisjoint(row.columns):
        raise InvalidInput(
            f"{row.place} already has the column {min(added & row.columns.keys())}, which samples.jsonl "
            "adds. Rename ours in outputColumns, or all at once with outputColumns.suffix.",
            "InvalidData",
        )


def _prompt_text(request: Request) -> str:
    if isinstance(request, GenerationRequest):
        prompt = request.prompt
        return prompt if isinstance(prompt, str) else json.dumps(prompt, indent=2, ensure_ascii=False)
    return request.context if isinstance(request, LikelihoodRequest) else request.text
