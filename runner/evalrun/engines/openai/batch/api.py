"""The calls of the batch API: files and batches."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import IO, Any, TypeVar
from urllib.parse import quote

import aiohttp
from pydantic import BaseModel, ValidationError

from evalrun.core import retries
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
