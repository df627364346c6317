"""What only an execution's plan knows of a row: its prompts and its checked keys."""

import io
import json
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from evalrun.core import images
from evalrun.core.errors import InvalidInput
from evalrun.core.spool import Spool
from evalrun.plan import format as plans
from evalrun.storage import NotFound, Storage, uris
from evalrun.tasks.rows.row import Row
from evalrun_viewer.executions import StoredResult

_CHOICE_TYPES = ("key3_q_choices_a", "key3_q_choices_as")
_LONGEST_SIDE = 1024


class PlanMissing(NotFound):
    """Users may delete a plan once the summary is there."""


class StoredPlan:
    """One evaluator's part of it. Its rows stand in the order of the samples."""

    def __init__(
        self, storage: Storage, stored: StoredResult, label: str, is_allowed: Callable[[str], bool]
    ) -> None:
        self._storage, self._stored, self._label, self._is_allowed = storage, stored, label, is_allowed

    @property
    def is_missing(self) -> bool:
        return self._is_of_use and self._index is None

    def inputs(self, line: int) -> tuple[list[str], list[Any]]:
        """A row's choices, and its prompt for each way of asking."""
        if not (self._is_of_use and self._index):
            return [], []
        rows, prompts, numbers = self._index
        choices, keys = rows[line - 1]
        return choices, [prompts[numbers[key]] for key in keys if key in numbers]

    def images(self, line: int) -> list[str]:
        """A row's images as data URIs, the large ones scaled down."""
        return [uri for each in self._image_hashes.get(line, ()) if (uri := self._image(each))]

    def _image(self, content_hash: str) -> str | None:
        try:
            content = self._storage.read(self._file(images.image_file(content_hash)))
            picture = images.decoded(content)
        except (
            InvalidInput,
            ValueError,
            KeyError,
            OSError,
        ):  # a recorded reply's image may never have been read
            return None
        if max(picture.size) > _LONGEST_SIDE or len(content) > _LONGEST_SIDE**2:
            picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            picture.save(scaled := io.BytesIO(), "JPEG", quality=85)
            content = scaled.getvalue()
        return images.data_uri(content)

    @cached_property
    def _image_hashes(self) -> dict[int, list[str]]:
        if not self._stored.summary.evaluators[self._label].notes.get(images.NOTE):
            return {}
        try:
            return {
                line: row.keys["images"] for line, row in enumerate(self.rows(), 1) if "images" in row.keys
            }
        except PlanMissing:
            return {}

    def rows(self) -> Iterator[Row]:
        return (Row(**fields) for fields in self._lines(plans.rows_file(self._label)))

    @property
    def _is_of_use(self) -> bool:
        has_choices = self._stored.summary.evaluators[self._label].eval_type in _CHOICE_TYPES
        return has_choices or self._stored.provenance.evaluators[self._label].first_prompt is not None

    @cached_property
    def _index(self) -> tuple[Spool[Any], Spool[Any], dict[str, int]] | None:
        rows, prompts, wanted, numbers = Spool[Any](), Spool[Any](), set[str](), {}
        try:
            for row in self.rows():
                # A row's requests of one kind differ only in the choice or the seed.
                wanted.update(keys := [each[0] for each in row.requests.values()])
                rows.add((row.keys.get("choices", []), keys))
            for line in self._lines(plans.REQUESTS_FILE) if wanted else ():
                if line["key"] in wanted:
                    request = line["request"]
                    prompt = request.get("prompt") or request.get("context") or request.get("text", "")
                    numbers[line["key"]] = prompts.add(prompt)
        except PlanMissing:
            return None
        return rows, prompts, numbers

    def _lines(self, name: str) -> Iterator[Any]:
        try:
            yield from plans.lines_at(self._storage, self._file(name))
        except (InvalidInput, ValueError, KeyError, OSError, EOFError, zlib.error) as error:
            raise PlanMissing("This result's plans/ folder is deleted or damaged.") from error

    def _file(self, name: str) -> str:
        return self._uri("plans", self._id, name)

    @cached_property
    def _id(self) -> str:
        return str(json.loads(self._storage.read(self._uri(plans.PLAN_FILE)))["id"])

    def _uri(self, *names: str) -> str:
        if not self._is_allowed(uri := uris.join(self._stored.folder, *names)):
            raise NotFound("This plan lies outside the viewer's URI.")
        return uri
