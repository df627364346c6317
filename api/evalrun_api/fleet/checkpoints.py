"""What a scan for checkpoints finds, and a fleet's record of its scans."""

from typing import Literal

from pydantic import Field

from evalrun_api.base import Record

MAX_QUEUED = 64
MAX_WAITING = 8
MAX_STEPS = 4096


class Checkpoint(Record):
    """A checkpoint that is whole, and due."""

    step: int
    """Its place in the training: batches, or else the finest unit in its name."""
    counts: dict[str, int] = Field(default={})
    """The numbers in its name, by unit."""
    path: str
    """Its folder, below checkpoints.uri."""
    is_adapter: bool = False
    """Whether it is a LoRA adapter."""
    evaluators: list[str] | None = None
    """Labels of the evaluators that are due. Absent when all are."""
    ended: bool = False
    """Whether its run has ended."""


class WaitingCheckpoint(Record):
    """A checkpoint that is due, and cannot be evaluated yet."""

    step: int
    """Its place in the training."""
    reason: str
    """Uploading, RawCheckpoint, or NoCheckpoint where it does not match the pattern."""
    message: str
    """What it lacks."""


class Scanned(Record):
    """From the scanner."""

    kind: Literal["scanned"] = "scanned"
    found: list[Checkpoint]
    waiting: list[WaitingCheckpoint]
    newest_step: int | None


class CheckpointsStatus(Record):
    """Which checkpoints were taken up. It outlives their runs, so that none is evaluated twice."""

    source: str
    """A hash of uri, pattern and rerun. Another value starts the record afresh."""
    taken: list[int] = Field(default=[])
    """Steps that have or had a run."""
    taken_through: int = -1
    """When taken is full, its lowest steps give way to this: all steps up to it count as taken."""
    unfit: list[int] = Field(default=[])
    """Taken steps that are no baseline, since their run, which is gone by now, was blocked or failed."""
    current: list[Checkpoint] = Field(default=[])
    """Checkpoints that have a run or wait for their turn, in the order of their arrival."""
    waiting: list[WaitingCheckpoint] = Field(default=[])
    """The newest of the checkpoints that cannot be evaluated yet."""
    newest_step: int | None = None
    """The highest step that the last scan saw."""
    newest_since: str | None = None
    """When that step was first seen."""
    scans: int = 0
    """Scans that have ended."""
    last_scan_time: str | None = None
    """When the last scan ended."""
    scanned_generation: int | None = None
    """The generation of the spec that the last scan followed."""
    failure_reason: str | None = None
    """Why the last scan failed, in one CamelCase word."""
    failure_message: str | None = None
    """Why the last scan failed, and what to do."""

    def has_taken(self, step: int) -> bool:
        return step <= self.taken_through or step in self.taken
