"""A warning has one way out: into the summary of the run that it belongs to, and to the log.

A stage collects its warnings and stores them with its work, and score joins them. So a stage's code never
calls `log.warning`; a test holds it to that. What only tells of progress, such as a retry, is `log.info`.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

log = logging.getLogger(__name__)


@dataclass
class Collected:
    subject: str
    texts: list[str] = field(default_factory=list)


_current: ContextVar[Collected | None] = ContextVar("warnings", default=None)


def warn(text: str) -> None:
    """Once for each text. A thread that warns must run in a copy of its starter's context."""
    found = _current.get() or Collected("")
    if text not in found.texts:
        found.texts.append(text)
        log.warning("%s", f"{found.subject}: {text}" if found.subject else text)


@contextmanager
def collected(subject: str = "") -> Iterator[list[str]]:
    """The warnings of the block, but for those of an inner one. `subject` names an evaluator in the log."""
    token = _current.set(found := Collected(subject))
    try:
        yield found.texts
    finally:
        _current.reset(token)
