"""What became of one reply."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["passed", "failed", "timeout", "no_code"]


@dataclass(frozen=True)
class CodeResult:
    status: Status
    program: str
    """The code that was taken from the reply, without the tests."""
    output: str
    """The start and end of what it printed, with any traceback."""
