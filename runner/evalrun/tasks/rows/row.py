"""A row as the plan stores it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from evalrun.core.errors import InvalidRow

EMPTY_TEXT = "empty_text"
Ending = Literal["stop", "length", "refusal"]


@dataclass(slots=True)
class Row:
    place: str
    columns: dict[str, Any]
    id: str = ""
    keys: dict[str, Any] = field(default_factory=dict)
    """The eval type's keys and the common ones, checked."""
    group: str | None = None
    breakdowns: list[str] = field(default_factory=list)
    cluster: str | None = None
    recorded: list[str] | None = None
    """The replies in the prediction column."""
    recorded_endings: list[Ending] | None = None
    """Where the file says that one of them was stopped."""
    has_failed: bool = False
    """It is invalid for its recorded reply, and so counts as a failed request, not as a bad row."""
    human_label: bool | None = None
    requests: dict[str, list[str]] = field(default_factory=dict)
    """For each way of asking, the keys of its requests."""
    thinking_open: bool = False
    """The prompt ends inside a thinking tag."""
    restart: str = ""
    """A pattern for a question that the model makes up. The reply ends before it."""
    is_continued_code: bool = False
    """The prompt is plain text, so the model may write on after its program until it is cut off."""
    error: str = ""
    """Why the row is invalid, as a code."""
    error_message: str = ""

    def refuse(self, cause: InvalidRow) -> None:
        self.error, self.error_message, self.requests = cause.code, cause.message, {}
