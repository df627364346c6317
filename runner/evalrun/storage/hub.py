"""Files on the Hugging Face hub: hf://datasets/OWNER/NAME[@REVISION]/PATH, or without datasets/ a model's."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import huggingface_hub
from huggingface_hub import constants, errors

from evalrun import waiting
from evalrun.errors import InvalidInput, Unavailable
from evalrun.storage import uris
from evalrun.storage.backend import Backend, Entry, NotFound

_URI = re.compile(r"(hf://(datasets/)?([^/@]+(?:/[^/@]+)?)(?:@([^/]+))?)(?:/(.*))?")
_TOKEN = "model.tokenSecretRef (locally, HF_TOKEN)"


@dataclass(frozen=True)
class _Repository:
    root: str
    kind: str
    name: str
    revision: str | None


class Hub(Backend):
    """Each repository is read at one commit, the first that was seen."""

    def __init__(self, token: str | None) -> None:
        self._token = token
        self._listings: dict[_Repository, tuple[str, list[str]]] = {}

    def commit(self, uri: str) -> str:
        return self._listing(_parse(uri)[0])[0]

    def exists(self, uri: str) -> bool:
        repository, path = _parse(uri)
        return path in self._listing(repository)[1]

    def walk(self, folder: str) -> Iterator[Entry]:
        repository, path = _parse(folder)
        commit, files = self._listing(repository)
        prefix = uris.join(path, "") if path else ""
        return (Entry(uris.join(repository.root, name), commit) for name in files if name.startswith(prefix))

    @contextmanager
    def local_copy(self, uri: str) -> Iterator[Path]:
        _, path = _parse(uri)
        yield self.download(uri, [path]) / path

    def download(self, uri: str, paths: list[str]) -> Path:
        """The cache folder that then holds these files of the repository."""
        repository, _ = _parse(uri)
        is_commit = re.fullmatch("[0-9a-f]{40}", repository.revision or "")
        revision = repository.revision if is_commit else self.commit(uri)
        for path in paths:
            with _explained(repository):
                cached = huggingface_hub.hf_hub_download(
                    repository.name, path, repo_type=repository.kind, revision=revision, token=self._token
                )
        return Path(cached).parents[path.count("/")]

    def _listing(self, repository: _Repository) -> tuple[str, list[str]]:
        if repository not in self._listings:
            with _explained(repository):
                self._listings[repository] = (_cached if constants.HF_HUB_OFFLINE else self._asked)(
                    repository
                )
        return self._listings[repository]

    def _asked(self, repository: _Repository) -> tuple[str, list[str]]:
        found = huggingface_hub.HfApi(token=self._token).repo_info(
            repository.name, repo_type=repository.kind, revision=repository.revision, timeout=60
        )
        assert isinstance(found, huggingface_hub.ModelInfo | huggingface_hub.DatasetInfo)
        return str(found.sha), [file.rfilename for file in found.siblings or []]


def _cached(repository: _Repository) -> tuple[str, list[str]]:
    for cached in huggingface_hub.scan_cache_dir().repos:
        if (cached.repo_id, cached.repo_type) == (repository.name, repository.kind):
            for revision in cached.revisions:
                if (repository.revision or "main") in {revision.commit_hash, *revision.refs}:
                    names = [
                        str(file.file_path.relative_to(revision.snapshot_path)) for file in revision.files
                    ]
                    return revision.commit_hash, names
    raise OSError("HF_HUB_OFFLINE is set and the cache lacks it; fill the cache with `hf download`")


def _parse(uri: str) -> tuple[_Repository, str]:
    match = _URI.fullmatch(uri)
    if not match:
        raise InvalidInput(f"{uri} is not a hub URI; write hf://datasets/OWNER/NAME[@REVISION]/PATH.")
    root, datasets, name, revision, path = match.groups()
    return _Repository(
        root, "dataset" if datasets else "model", name, revision and unquote(revision)
    ), path or ""


@contextmanager
def _explained(repository: _Repository) -> Iterator[None]:
    what = f"The {repository.kind} {repository.name}"
    not_found = f"{repository.kind.title()}NotFound"
    try:
        with waiting.on(f"the hub to serve {repository.name}"):
            yield
    except errors.GatedRepoError as error:
        message = f"{what} is gated. Accept its terms on the hub, and give a token in {_TOKEN}."
        raise InvalidInput(message, "AccessDenied") from error
    except errors.RevisionNotFoundError as error:
        raise InvalidInput(f"{what} has no revision {repository.revision}.", not_found) from error
    except errors.RemoteEntryNotFoundError as error:
        raise NotFound(f"{what} has no such file: {error.response.url.path}.") from error
    except errors.HFValidationError as error:
        raise InvalidInput(f"{what} is not a hub id (OWNER/NAME).", not_found) from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            message = (
                f"{what} is not on the hub (HTTP {status}). Check the name; if it is private, set {_TOKEN}."
            )
            raise InvalidInput(message, not_found) from error
        raise Unavailable(
            f"{what} cannot be fetched: the hub answered {status}.", "HubUnavailable"
        ) from error
    except Exception as error:  # the hub client's HTTP library, and so its errors, differ by version
        message = f"{what} cannot be fetched from the hub: {error}. Without a network, name a folder or S3."
        raise Unavailable(message, "HubUnavailable") from error
