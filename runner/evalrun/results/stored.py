"""The finished results below a folder, and finding one of them by a model's or a run's name."""

import difflib
import logging
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from evalrun.core.errors import InvalidInput
from evalrun.results import formatting, reader
from evalrun.results.reader import Result
from evalrun.storage import NotFound, Storage, uris
from evalrun_api.summary import Summary

log = logging.getLogger(__name__)


def below(storage: Storage, folder: str) -> list[Result]:
    """Newest first."""
    # Beside runs/ lie the responses, which may be many.
    entries = list(storage.walk(uris.join(folder, "runs"))) or list(storage.walk(folder))
    for name in (reader.SUMMARY_FILE, reader.LATEST_FILE):
        with ThreadPoolExecutor(16) as pool:
            files = (entry.uri for entry in entries if entry.uri.endswith(f"/{name}"))
            results = [each for each in pool.map(partial(_load, storage), files) if each]
        if results:
            return sorted(results, key=lambda each: each.summary.provenance.finished_at, reverse=True)
    if storage.exists(folder):
        return [reader.load(storage, folder)]
    raise NotFound(f"There is no result at or below {uris.shown(folder)}.")


def _load(storage: Storage, uri: str) -> Result | None:
    try:
        return reader.load(storage, uri)
    except InvalidInput as error:
        if error.reason != "BadSummary":
            raise
        log.warning("%s is not a summary that this release can read, and is left out.", uri)
        return None


def model_of(summary: Summary) -> str:
    """A result of recorded replies has no model, and goes by its run."""
    origin = summary.provenance
    name = origin.model.name if origin.model else origin.run
    return name if origin.step is None else f"{name}@{origin.step}"


def run_of(summary: Summary) -> str:
    return f"{summary.provenance.namespace}/{summary.provenance.run}"


def named(results: Sequence[Result], name: str) -> list[Result]:
    """A whole name wins over the last part of one, and a run's over a model's."""
    names = [_names(each.summary) for each in results]
    for kind in zip(*names, strict=True):
        if found := [each for each, known in zip(results, kind, strict=True) if known == name]:
            return found
    nearest = difflib.get_close_matches(name, {known for each in names for known in each})
    models = _listed(model_of(each.summary) for each in results)
    advice = f"Did you mean {' or '.join(nearest)}?" if nearest else f"The models are {models}."
    raise NotFound(f"No result has a model or a run named {name}. {formatting.inert(advice)}")


def one(results: Sequence[Result], name: str | None) -> Result:
    """The newest result of the one run that is meant."""
    found = results if name is None else named(results, name)
    runs = {run_of(each.summary): model_of(each.summary) for each in found}
    if len(runs) > 1:
        are_models_apart = len(set(runs.values())) == len(runs)
        choices = _listed(runs.values() if are_models_apart else runs)
        subject = f"{name} has results of" if name else "The folder holds"
        raise InvalidInput(f"{subject} {len(runs)} runs. Name one of them: {choices}.")
    return found[0]


def _names(summary: Summary) -> tuple[str, ...]:
    model = model_of(summary)
    whole = model if summary.provenance.step is None else model.rpartition("@")[0]
    return (
        run_of(summary),
        summary.provenance.run,
        model,
        whole,
        *(n.rpartition("/")[2] for n in (model, whole)),
    )


def _listed(names: Iterable[str]) -> str:
    return formatting.inert(formatting.listed(sorted(set(names))))
