"""`evalrun track`."""

import re
import sys
from pathlib import Path

from evalrun.cli import EXIT_FAILED
from evalrun.core.errors import InvalidInput, RunFailed
from evalrun.launch import manifest, result_names
from evalrun.results import reader, stored, trackers
from evalrun.storage import Storage, uris
from evalrun_api.fleet.expansion import Expansion
from evalrun_api.fleet.spec import EvalFleet
from evalrun_api.spec import EvalRun, EvalRunSpec
from evalrun_api.summary import Summary


def main(file: Path, results: list[str]) -> int:
    loaded = manifest.load_any(file)
    spec = loaded.spec.template if isinstance(loaded, EvalFleet) else loaded.spec
    if not (names := trackers.named_in(spec)):
        raise InvalidInput(f"{file} names no tracker. Set output.mlflow or output.wandb.", "InvalidSpec")
    storage, code = Storage(spec.storage), 0
    named = [reader.load(storage, result_names.resolve(each)).summary for each in results]
    summaries = named or _stored(loaded, spec, storage)
    for name in names:
        try:
            new = sum(trackers.send(name, *part) for part in _parts(loaded, summaries) if part[1])
        except RunFailed as error:
            print(f"error: {trackers.TITLES[name]} did not get all results: {error}", file=sys.stderr)
            code = EXIT_FAILED
        else:
            print(f"{trackers.TITLES[name]}: {new} sent, {len(summaries) - new} already there.")
    return code


def _stored(loaded: EvalRun | EvalFleet, spec: EvalRunSpec, storage: Storage) -> list[Summary]:
    """The newest result of each run and step, oldest first."""
    folder = uris.join(spec.output.uri, "runs", loaded.metadata.namespace)
    if isinstance(loaded, EvalFleet):
        present = {uris.below(folder, each.uri).partition("/")[0] for each in storage.walk(folder)}
        runs = sorted(present & _runs_of(loaded, present))
        files = [uris.join(folder, run, reader.LATEST_FILE) for run in runs]
        found = [reader.load(storage, file) for file in files if storage.exists(file)]
    else:
        found = stored.below(storage, uris.join(folder, loaded.metadata.name))
    if not found:
        raise InvalidInput(f"No run of {loaded.metadata.name} has a result in {folder}.", "NotFound")
    summaries = sorted((each.summary for each in found), key=lambda each: each.provenance.finished_at)
    return list({(each.provenance.run, each.provenance.step): each for each in summaries}.values())


def _runs_of(fleet: EvalFleet, present: set[str]) -> set[str]:
    """A checkpoint may be gone by now, so its run is known by its name."""
    expansion = Expansion(fleet)
    models = {member.name for member in expansion.members()}
    steps = [int(found[1]) for name in present if (found := re.search(r"-step-(\d+)$", name))]
    rating = expansion.rating(dict.fromkeys(models, "unused"))
    return {*models, *map(expansion.checkpoint_run, steps), *([rating.name] if rating else [])}


def _parts(loaded: EvalRun | EvalFleet, summaries: list[Summary]) -> list[tuple[EvalRunSpec, list[Summary]]]:
    if isinstance(loaded, EvalRun):
        return [(loaded.spec, summaries)]
    template = loaded.spec.template
    return [
        (
            template.model_copy(update={"output": template.output.in_fleet(curve)}),
            [each for each in summaries if (each.provenance.step is None) == (curve is None)],
        )
        for curve in (None, loaded.metadata.name)
    ]
