"""Planning one evaluator: its rows checked and written down, its requests rendered."""

import gzip
import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Set
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple, cast

from evalrun.cache.encoding import key_of
from evalrun.core.errors import InvalidInput
from evalrun.core.hashing import digest
from evalrun.core.requests import GenerationRequest, LikelihoodRequest, Request
from evalrun.core.warnings import collected, warn
from evalrun.engines.stop_texts import opens_thinking
from evalrun.evaluators import kind_of
from evalrun.plan.format import EvaluatorPlan, files_archive, row_line, rows_file
from evalrun.plan.invalid_rows import InvalidRows
from evalrun.plan.spool import RequestSpool
from evalrun.results.scored_rows import added_names
from evalrun.storage import uris
from evalrun.tasks.protocol import Outline, PlanInputs, PlannedTask, Requests, TaskFiles
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Evaluator

MOST_GROUPS = 1000


class DraftedEvaluator(NamedTuple):
    plan: EvaluatorPlan
    outline: Outline
    task: PlannedTask


def draft_evaluator(evaluator: Evaluator, inputs: PlanInputs, requests: RequestSpool) -> DraftedEvaluator:
    """Writes its rows and files into the plan's folder, and adds its requests."""
    files, rows = TaskFiles(), _RowWriter(evaluator, requests)
    with collected(evaluator.label) as warnings:
        outline = rows.write(replace(inputs, files=files))
        rows.check_invalid()
        if outline.refusal:
            raise outline.refusal
        for text in outline.warnings:
            warn(text)
    if files.were_written:
        shutil.make_archive(
            str(inputs.folder / files_archive(evaluator.label)).removesuffix(".zip"), "zip", files.folder
        )
    planned = rows.plan(outline, warnings, files.were_written)
    return DraftedEvaluator(planned, outline, planned.task(evaluator, files))


class _RowWriter:
    def __init__(self, evaluator: Evaluator, requests: RequestSpool) -> None:
        self._evaluator, self._requests = evaluator, requests
        self._first_request: Request | None = None
        self._invalid, self._draws = InvalidRows(), _Draws()
        self._groups: set[str | None] = set()
        self._data_hash = hashlib.sha256()

    def write(self, inputs: PlanInputs) -> Outline:
        evaluator, added = self._evaluator, _added_columns(self._evaluator)
        with (
            closing(kind_of(evaluator).planner(evaluator, inputs)) as planning,
            gzip.open(inputs.folder / rows_file(evaluator.label), "wt", compresslevel=1) as file,
        ):
            while True:
                try:
                    row, requests = next(planning)
                except StopIteration as end:
                    return cast(Outline, end.value)
                _check_columns_are_free(row, added)
                self._add(row, requests)
                file.write(row_line(row))

    def plan(self, outline: Outline, warnings: list[str], has_files: bool) -> EvaluatorPlan:
        data_hash = self._data_hash.copy()
        data_hash.update(outline.files_hash.encode())
        return EvaluatorPlan(
            metrics=[metric.name for metric in outline.metrics],
            rows=self._invalid.rows,
            invalid=self._invalid.counts.total(),
            data_hash=data_hash.hexdigest()[:32],
            prompt_hash=outline.prompt_hash,
            first_prompt=_prompt_text(self._first_request) if self._first_request else None,
            notes=dict(outline.notes),
            state=outline.state,
            setup=outline.setup,
            has_files=has_files,
            warnings=warnings,
        )

    def _add(self, row: Row, requests: Requests) -> None:
        if not row.error:
            self._add_requests(row, requests)
        self._invalid.add(row.place, row.error, row.error_message)
        self._data_hash.update(row.id.encode())
        self._groups.add(row.group)
        if len(self._groups) > MOST_GROUPS:
            raise InvalidInput(f"groupBy {self._evaluator.group_by} has more than {MOST_GROUPS} values.")

    def _add_requests(self, row: Row, asked: Requests) -> None:
        for name, requests in self._draws.own(row.id, asked).items():
            row.requests[name] = [key_of(request) for request in requests]
            for key, request in zip(row.requests[name], requests, strict=True):
                self._requests.add(key, request)
            self._first_request = self._first_request or requests[0]
            if isinstance(requests[0], GenerationRequest) and isinstance(requests[0].prompt, str):
                row.thinking_open = opens_thinking(requests[0].prompt)

    def check_invalid(self) -> None:
        invalid, evaluator = self._invalid, self._evaluator
        if not invalid.to_score:
            raise InvalidInput(f"{uris.shown(evaluator.dataset.uri)} has no rows to score.", "InvalidData")
        if invalid.are_too_many(evaluator.max_invalid):
            reason = "MissingColumn" if invalid.counts["missing_column"] == invalid.rows else "InvalidData"
            raise InvalidInput(invalid.describe(evaluator.max_invalid), reason)
        if invalid.invalid:
            warn(invalid.describe(evaluator.max_invalid))


class _Draws:
    """Each row of an evaluator has its own draw, also where rows share a prompt.

    A prompt's first row keeps the plain request, which other evaluators may share. A later row's draw
    follows from its id, so it stays when rows are added, left out or moved.
    """

    def __init__(self) -> None:
        self._prompts: set[str] = set()
        self._repeats = Counter[str]()

    def own(self, row_id: str, requests: Requests) -> Requests:
        prompts = {
            digest([each.prompt, each.images])
            for group in requests.values()
            for each in group
            if isinstance(each, GenerationRequest) and each.may_sample
        }
        is_new = self._prompts.isdisjoint(prompts)
        self._prompts |= prompts
        if is_new:
            return requests
        self._repeats[row_id] += 1
        draw = digest([row_id, self._repeats[row_id]])
        return {
            name: [each.with_draw(draw) if isinstance(each, GenerationRequest) else each for each in group]
            for name, group in requests.items()
        }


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
