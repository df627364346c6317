"""One scan for checkpoints that are new, due and completely uploaded."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from evalrun.launch.fleet import uploads
from evalrun.launch.fleet.uploads import RAW_FILE, Upload
from evalrun.models.raw import METADATA, TRAINER_FOLDER
from evalrun.models.sources import raw_checkpoint
from evalrun.storage import Storage, uris
from evalrun_api.fleet.checkpoints import (
    MAX_WAITING,
    Checkpoint,
    CheckpointsStatus,
    Scanned,
    WaitingCheckpoint,
)
from evalrun_api.fleet.intervals import Counts, Pattern
from evalrun_api.fleet.scan import ScanOrder
from evalrun_api.fleet.spec import Checkpoints, Interval

_MOST_NAMED = 3
_SIGNS = ("config.json", "adapter_config.json", METADATA)
_UNITS = {
    "ep": "epoch",
    "epoch": "epoch",
    "ba": "batch",
    "step": "step",
    "tok": "token",
    "sp": "sample",
    "iter": "iteration",
}
_NAMED_NUMBER = re.compile(rf"(?<![a-z])({'|'.join(_UNITS)})([-_=]?)\d+")
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")


def scan(order: ScanOrder, sleep: Callable[[float], None] = time.sleep) -> Scanned:
    watched, template = order.spec.checkpoints, order.spec.template
    assert watched
    storage = Storage(template.storage)
    entries = list(storage.walk(watched.uri))
    listed = uploads.listing(entries, watched)
    converts = bool(template.model and template.model.base_config)
    usable = [upload for upload in listed if converts or not upload.is_raw]
    labels = _due(order, usable, datetime.now(UTC))
    has_tokenizer = bool(template.model and template.model.tokenizer)
    raw = [] if converts else [u for u in listed if u.is_raw and not order.record.has_taken(u.step)]
    whole, waiting = [], [_raw(watched.uri, upload) for upload in raw]
    if not listed:
        waiting += _unmatched(watched, [uris.below(watched.uri, entry.uri) for entry in entries])
    for upload in (each for each in usable if _is_new(order.record, each.step, labels[each.step])):
        if lacks := uploads.lacking(storage, watched, upload, has_tokenizer=has_tokenizer):
            waiting.append(_uploading(upload, _lacks(lacks)))
        else:
            whole.append(upload)
    if whole:  # no file says that a chat template, say, is still to come
        sleep(watched.settle_seconds)
        later = uploads.listing(storage.walk(watched.uri), watched)
        waiting += [_uploading(upload, "is still changing") for upload in whole if upload not in later]
        whole = [upload for upload in whole if upload in later]
    return Scanned(
        found=[_checkpoint(u, labels[u.step], len(template.evaluators)) for u in whole[: order.room]],
        waiting=sorted(waiting, key=lambda each: (each.reason != "Uploading", -each.step))[:MAX_WAITING],
        newest_step=usable[-1].step if usable else None,
    )


def _is_new(record: CheckpointsStatus, step: int, labels: list[str]) -> bool:
    """One that some evaluators passed over is taken up for the others when it turns out to be final."""
    if not record.has_taken(step):
        return bool(labels)
    before = next((each.evaluators for each in record.current if each.step == step), None)
    return step == record.newest_step and before is not None and set(before) < set(labels)


def _checkpoint(upload: Upload, labels: list[str], evaluators: int) -> Checkpoint:
    return Checkpoint(
        step=upload.step,
        counts=dict(upload.counts),
        path=upload.path,
        is_adapter=upload.is_adapter,
        evaluators=labels if len(labels) < evaluators else None,
    )


def _uploading(upload: Upload, how: str) -> WaitingCheckpoint:
    return WaitingCheckpoint(step=upload.step, reason="Uploading", message=f"{upload.path} {how}")


def _lacks(names: list[str]) -> str:
    is_only_tokenizer = all(name.startswith("tokenizer") for name in names)
    advice = ". If the trainer saves no tokenizer, name one in template.model.tokenizer" * is_only_tokenizer
    return f"lacks {', '.join(names[:_MOST_NAMED])}{advice}"


def _unmatched(watched: Checkpoints, paths: list[str]) -> list[WaitingCheckpoint]:
    if not (found := _suggested_pattern(paths)):
        return []
    message = (
        f"Nothing matches checkpoints.pattern {watched.pattern}, but {found.example} looks like a "
        f'checkpoint. Set the pattern to "{found.pattern}".'
    )
    return [WaitingCheckpoint(step=found.step, reason="NoCheckpoint", message=message)]


def _raw(folder: str, upload: Upload) -> WaitingCheckpoint:
    error = raw_checkpoint(uris.join(folder, upload.path))
    return WaitingCheckpoint(step=upload.step, reason=error.reason, message=error.message)


def _due(order: ScanOrder, listed: Sequence[Upload], now: datetime) -> dict[int, list[str]]:
    """The evaluators due at each step. Unfinished uploads take part, so their speed changes nothing."""
    watched = order.spec.checkpoints
    assert watched
    final = _final(order, watched, listed, now)
    due: dict[int, list[str]] = {upload.step: [] for upload in listed}
    for evaluator in order.spec.template.evaluators:
        interval = watched.eval_interval if evaluator.eval_interval is None else evaluator.eval_interval
        if interval is not None and not watched.time(interval).amount:
            continue
        fired = due.keys() if interval is None else _fired(order, watched, listed, interval)
        for step in due.keys() & {*fired, final}:
            due[step].append(evaluator.label)
    return due


def _fired(order: ScanOrder, watched: Checkpoints, listed: Sequence[Upload], interval: Interval) -> set[int]:
    """Trainers delete old checkpoints, so the recorded ones take part too."""
    time, step_unit = watched.time(interval), Pattern(watched.pattern).units[0]
    known: dict[int, Counts] = {step: {step_unit: step} for step in order.record.taken}
    known |= {each.step: each.counts for each in order.record.current}
    known |= {each.step: each.counts for each in listed}
    steps = sorted(step for step, counts in known.items() if time.unit in counts)
    return {step for step, fires in zip(steps, time.fires([known[s] for s in steps]), strict=True) if fires}


def _final(order: ScanOrder, watched: Checkpoints, listed: Sequence[Upload], now: datetime) -> int | None:
    if not listed:
        return None
    newest = listed[-1]
    length = None if watched.max_duration is None else watched.time(watched.max_duration)
    is_at_end = length is not None and length.amount and newest.counts[length.unit] >= length.amount
    return (
        newest.step if is_at_end or order.newest_is_final or order.is_long_newest(newest.step, now) else None
    )


class Suggestion(NamedTuple):
    pattern: str
    example: str
    step: int


def _suggested_pattern(paths: Iterable[str]) -> Suggestion | None:
    """The pattern that matches most of what looks like a checkpoint. `paths` are files, below the folder."""
    files = set(paths)
    folders = {uris.parent(path) for path in files if path.rpartition("/")[2] in _SIGNS} - {""}
    names = {folder.removesuffix(f"/{TRAINER_FOLDER}") for folder in folders}
    names |= {
        raw[1] for path in files if uris.parent(path) not in names and (raw := RAW_FILE.fullmatch(path))
    }
    matched = defaultdict(list)
    for name in sorted(names):
        if found := _of_name(name):
            matched[found.pattern].append(found)
    most = max(matched.values(), key=len, default=[])
    return max(most, key=lambda each: each.step, default=None)


def _of_name(name: str) -> Suggestion | None:
    text, count = _NAMED_NUMBER.subn(lambda match: f"{match[1]}{match[2]}{{{_UNITS[match[1]]}}}", name)
    try:
        pattern = Pattern(text := text if count else _LAST_NUMBER.sub("{step}", name))
    except ValueError:  # it has no number, or names a unit twice
        return None
    counts = pattern.read(name)
    return Suggestion(text, name, pattern.step(counts)) if counts else None
