"""Which stored responses may go: old ones that no unfinished execution needs."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from evalrun.cache import chunks, index
from evalrun.cache.responses import ResponseCache, folder_of
from evalrun.core.errors import InvalidInput
from evalrun.plan import format as plans
from evalrun.plan.format import Plan
from evalrun.results.reader import SUMMARY_FILE
from evalrun.storage import Storage, uris


@dataclass
class Garbage:
    chunks: list[str] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)
    """Of models that have no chunk left."""
    young: int = 0
    needed: int = 0
    unfinished: list[str] = field(default_factory=list)
    """The folders of the executions that need them."""


def find(storage: Storage, output_uri: str, before_milliseconds: float) -> Garbage:
    by_model: dict[str, list[chunks.Name]] = defaultdict(list)
    for entry in storage.walk(folder_of(output_uri)):
        model, _, file = uris.below(folder_of(output_uri), entry.uri).partition("/")
        if name := chunks.Name.parse(file):
            by_model[model].append(name)
    files = {entry.uri for entry in storage.walk(uris.join(output_uri, "runs"))}
    unfinished = _unfinished(storage, files)
    found, needed = Garbage(unfinished=list(unfinished)), set()
    for folder, plan in unfinished.items():
        if plan.model:
            lines = plans.lines_at(storage, uris.join(folder, "plans", plan.id, plans.REQUESTS_FILE))
            needed.update(
                ResponseCache(storage, output_uri, plan.model.key).chunks_with(
                    {line["key"] for line in lines}, keeps_index=False
                )
            )
        if plan.judge:  # what it will ask depends on responses that may not exist yet
            needed.update(by_model.get(plan.judge.key, ()))
        # A turn's key is known only once the turns before it are answered, so its whole folder stays.
        for note in storage.walk(notes := uris.join(folder, "plans", plan.id, plans.NEEDED_TURNS)):
            needed.update(by_model.get(uris.below(notes, note.uri), ()))
    in_use = tuple(uris.join(folder, "plans", plan.id) + "/" for folder, plan in unfinished.items())
    for file in sorted(files):  # the conversations of plans that are over
        name = chunks.Name.parse(file.rpartition("/")[2])
        if name and name.milliseconds < before_milliseconds and not file.startswith(in_use):
            found.chunks.append(file)
    for model, names in by_model.items():
        old = [name for name in names if name.milliseconds < before_milliseconds]
        going = [name for name in old if name not in needed]
        found.young, found.needed = found.young + len(names) - len(old), found.needed + len(old) - len(going)
        found.chunks += [uris.join(folder_of(output_uri), model, str(name)) for name in going]
        found.indexes += [uris.join(folder_of(output_uri), model, index.FILE)] * (len(going) == len(names))
    return found


def _unfinished(storage: Storage, files: set[str]) -> dict[str, Plan]:
    """Earlier executions of a run count too, since undoing an edit takes the run back to one."""
    planned = [uris.parent(uri) for uri in sorted(files) if uri.endswith(f"/{plans.PLAN_FILE}")]
    return {each: _plan(storage, each) for each in planned if uris.join(each, SUMMARY_FILE) not in files}


def _plan(storage: Storage, folder: str) -> Plan:
    try:
        return Plan.model_validate(json.loads(storage.read(uris.join(folder, plans.PLAN_FILE))))
    except ValueError as error:
        message = f"The plan in {folder} is damaged or of a later release, so what it needs is unknown."
        raise InvalidInput(f"{message} Nothing was removed.") from error
