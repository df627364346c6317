"""The files that scoring needs, gathered for the plan or for a mirror."""

import sys
from pathlib import Path

from evalrun.core.errors import InvalidInput
from evalrun.evaluators.lm_eval.sources import copy_folder
from evalrun.evaluators.lm_eval.surroundings import METRICS, NLTK, Surroundings
from evalrun.storage import Storage, uris

TASKS = "tasks"


def task_folder(storage: Storage, uri: str | None, scratch: Path) -> Path | None:
    if uri is None:
        return None
    if uris.scheme(uri):
        folder = scratch / "included" / uri.rstrip("/").rpartition("/")[2]
        copy_folder(storage, uri, folder)
    else:
        folder = Path(uri)
    if not folder.is_dir():
        raise InvalidInput(f"lmEval.includePath {uris.shown(uri)} is no folder of task files.", "UnknownTask")
    return folder.resolve()


def own_files(around: Surroundings, folder: Path | None) -> dict[str, Path]:
    """Only those that were opened, since the folder may hold anything. The dataset is not among them."""
    if folder is None:
        return {}
    paths = {Path(name) for name in around.opened or () if name.startswith(f"{folder}/")}
    return {f"{TASKS}/{path.relative_to(folder)}": path for path in paths if path.is_file()}


def fetched_files(around: Surroundings) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for name, script in around.metric_scripts.items():
        files |= {f"{METRICS}/{name}/{path.name}": path for path in script.parent.glob("*.py")}
    for resource in around.nltk_resources:
        try:
            folder = Path(str(sys.modules["nltk.data"].find(f"{resource}/")))
        except LookupError:
            raise InvalidInput(
                "The task needs NLTK's sentence splitter, which could not be fetched. Run `python -m "
                "nltk.downloader punkt_tab`, name its folder in NLTK_DATA, or use `evalrun mirror`.",
                "MissingExtra",
            ) from None
        files |= {f"{NLTK}/{resource}/{path.name}": path for path in folder.iterdir()}
    return files
