"""The lines of a batch's output and error files, kept on disk until they are asked for."""

import json
import os
import tempfile
import weakref
from typing import Any

from evalrun.core.errors import Unavailable
from evalrun.engines.account import Entry
from evalrun.engines.openai import errors, token_bounds
from evalrun.engines.openai.batch.api import Batch, BatchApi


class Results:
    """Without `load`, those of a batch that has none."""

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
