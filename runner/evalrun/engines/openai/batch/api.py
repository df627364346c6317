"""The calls of the batch API, on files and batches, and the results that they fetch."""

import asyncio
import json
import os
import tempfile
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import IO, Any, TypeVar
from urllib.parse import quote

import aiohttp
from pydantic import BaseModel, ValidationError

from evalrun.core import retries
from evalrun.core.errors import Unavailable
from evalrun.engines.account import Entry
from evalrun.engines.openai import errors, token_bounds
from evalrun.engines.openai.errors import TRANSIENT, CallError, ErrorKind
from evalrun.engines.openai.transport import Transport
from evalrun_api.model import Endpoint

T = TypeVar("T")
Shape = TypeVar("Shape", bound=BaseModel)
MOST_LINES, MOST_BYTES = 50_000, 190_000_000
CREATE_SECONDS = 30
FIRST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS = 1.0, 30
_CLOCK_ERROR_SECONDS, _WINDOW_SECONDS = 3600, 24 * 3600


class _Counts(BaseModel):
    total: int = 0
    completed: int = 0
    failed: int = 0


class _Error(BaseModel):
    code: str | None = None
    message: str | None = None


class _Errors(BaseModel):
    data: list[_Error] | None = None


class Batch(BaseModel):
    id: str
    status: str
    input_file_id: str = ""
    created_at: float | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None
    request_counts: _Counts | None = None
    errors: _Errors | None = None

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "failed", "expired", "cancelled")

    @property
    def problems(self) -> str:
        found = self.errors.data or [] if self.errors else []
        return "; ".join(f"{each.message} ({each.code})" for each in found[:3])


class _Page(BaseModel):
    data: list[Batch]
    has_more: bool = False


class _File(BaseModel):
    id: str


def line(call_id: str, route: str, body: dict[str, Any]) -> bytes:
    fields = {"custom_id": call_id, "method": "POST", "url": f"/v1{route}", "body": body}
    return json.dumps(fields).encode() + b"\n"


class BatchApi:
    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        self._endpoint, self._transport = endpoint, transport

    async def upload(self, lines: Iterable[bytes]) -> str:
        content = b"".join(lines)

        def send() -> Awaitable[Any]:
            form = aiohttp.FormData({"purpose": "batch"})
            form.add_field("file", memoryview(content), filename="evalrun.jsonl")
            return self._transport.call("POST", "/files", self._endpoint.timeout_seconds, data=form)

        return _shaped(_File, await self._retried(send)).id

    async def create(self, file_id: str, route: str, execution_id: str) -> Batch:
        """Never tried again: a call that seems to fail may have bought the batch."""
        body = {"input_file_id": file_id, "endpoint": f"/v1{route}", "completion_window": "24h"}
        body_with_owner = body | {"metadata": {"evalrun_execution": execution_id}}
        return _shaped(Batch, await self._transport.post("/batches", body_with_owner, CREATE_SECONDS))

    async def get(self, batch_id: str) -> Batch:
        return _shaped(Batch, await self._get(f"/batches/{quote(batch_id, safe='')}"))

    async def find(self, file_id: str, since: float) -> Batch | None:
        """The batch that was made from a file."""
        async for batch in self._listed(since):
            if batch.input_file_id == file_id:
                return batch
        return None

    async def running(self) -> set[str]:
        """The ids of the account's batches that have not ended."""
        return {
            batch.id async for batch in self._listed(time.time() - _WINDOW_SECONDS) if not batch.has_ended
        }

    async def _listed(self, since: float) -> AsyncIterator[Batch]:
        """The newest first."""
        query = {"limit": "100"}
        while True:
            page = _shaped(_Page, await self._get("/batches", params=query))
            for batch in page.data:
                yield batch
            if not (page.has_more and page.data):
                return
            if (page.data[-1].created_at or since) < since - _CLOCK_ERROR_SECONDS:
                return
            query["after"] = page.data[-1].id

    async def download(self, file_id: str, file: IO[bytes]) -> None:
        """Appends to `file`."""
        start, route = file.tell(), f"/files/{quote(file_id, safe='')}/content"

        def fetch() -> Awaitable[Any]:
            file.truncate(file.seek(start))
            return self._transport.call("GET", route, self._endpoint.timeout_seconds, into=file)

        await self._retried(fetch)

    async def _get(self, route: str, **options: Any) -> Any:
        return await self._retried(lambda: self._transport.call("GET", route, CREATE_SECONDS, **options))

    async def _retried(self, call: Callable[[], Awaitable[T]]) -> T:
        return await retries.call_async(call, CallError, self._pause, asyncio.sleep)

    def _pause(self, error: CallError, earlier: int) -> float | None:
        if error.kind not in TRANSIENT or earlier >= self._endpoint.max_retries:
            return None
        return retries.backoff(earlier, FIRST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS)


def _shaped(shape: type[Shape], body: Any) -> Shape:
    try:
        return shape.model_validate(body)
    except ValidationError as error:
        raise CallError(ErrorKind.BROKEN, "the reply is not one of the batch API") from error


class Results:
    """The lines of a batch's output and error files, kept on disk until they are asked for.

    Without `load`, those of a batch that has none.
    """

    def __init__(self) -> None:
        self.counted, self.uncounted = Entry(role="", in_batch=True), 0
        """What the replies say that they cost, and how many do not say."""
        self.answered: set[str] = set()
        self._completed: set[str] = set()
        self._spans: dict[str, tuple[int, int]] = {}

    async def load(self, api: BatchApi, batch: Batch) -> None:
        self._file = file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        for file_id in filter(None, (batch.error_file_id, batch.output_file_id)):
            await api.download(file_id, file)
            file.write(b"\n")
        start = file.seek(0)
        for line in file:
            if line.strip():
                self._add(batch, line, start)
            start += len(line)
        # A reply that is taken for missing would be bought again.
        if batch.request_counts and len(self._completed) < batch.request_counts.completed:
            raise _not_whole(batch, f"has {len(self._completed)} of {batch.request_counts.completed} replies")

    def reply(self, call: str) -> tuple[int, Any] | None:
        """The status and the body. None for a call that was never made, as when the batch expired."""
        if call not in self._spans:
            return None
        return _reply(json.loads(os.pread(self._file.fileno(), *self._spans[call])))

    def _add(self, batch: Batch, line: bytes, start: int) -> None:
        try:
            fields = json.loads(line)
            call, reply = str(fields["custom_id"]), _reply(fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise _not_whole(batch, "has a line that cannot be read") from error
        if reply and call not in self.answered:
            self._spans[call] = len(line), start
            status, body = reply
            if status == 200:
                self._completed.add(call)
            if isinstance(body, dict) and _was_generated(status, body):
                self.answered.add(call)
            if charged := token_bounds.charged(body):
                self.counted = token_bounds.added(self.counted, charged)
            elif call in self.answered or errors.status_of(status, body) == 200:
                self.uncounted += 1


def _was_generated(status: int, body: dict[str, Any]) -> bool:
    if status == 200:
        return not body.get("error")
    return errors.classify(status, errors.describe(body)) is errors.ErrorKind.OUT_OF_TOKENS


def _reply(fields: dict[str, Any]) -> tuple[int, Any] | None:
    if response := fields.get("response"):
        return int(response["status_code"]), response.get("body") or {"error": fields.get("error")}
    error = fields.get("error") or {}
    return None if error.get("code") in ("batch_expired", "batch_cancelled") else (500, {"error": error})


def _not_whole(batch: Batch, problem: str) -> Unavailable:
    message = (
        f"The output of batch {batch.id} {problem}. Run again to fetch it anew; nothing is bought again."
    )
    return Unavailable(message, "BatchIncomplete")
