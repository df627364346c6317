"""Files on the Hugging Face hub: hf://datasets/OWNER/NAME[@REVISION]/PATH, or without datasets/ a model's."""

import logging
import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status  # type: ignore[attr-defined]

from evalrun.core import retries, watchdog
from evalrun.core.errors import EvalrunError, InvalidInput, Unavailable
from evalrun.storage import uris
from evalrun.storage.backend import Backend, FileInfo, NotFound

_URI = re.compile(r"(hf://(datasets/)?([^/@]+(?:/[^/@]+)?)(?:@([^/]+))?)(?:/(.*))?")
_TOKEN = "model.tokenSecretRef (locally, HF_TOKEN)"
# The hub counts requests over five minutes.
_PATIENCE_SECONDS, _PAUSE_SECONDS = 660, 30

Answer = TypeVar("Answer")
log = logging.getLogger(__name__)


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

    def walk(self, folder: str) -> Iterator[FileInfo]:
        repository, path = _parse(folder)
        commit, files = self._listing(repository)
        prefix = uris.join(path, "") if path else ""
        return (
            FileInfo(uris.join(repository.root, name), commit) for name in files if name.startswith(prefix)
        )

    @contextmanager
    def local_copy(self, uri: str) -> Iterator[Path]:
        _, path = _parse(uri)
        yield self.download(uri, [path]) / path

    def read(self, uri: str, length: int | None = None) -> bytes:
        """With a length, fetches no more than that: a file of weights has gigabytes."""
        if length is None or constants.HF_HUB_OFFLINE:
            return super().read(uri, length)
        repository, path = _parse(uri)
        url = huggingface_hub.hf_hub_url(
            repository.name, path, repo_type=repository.kind, revision=self._revision(uri)
        )
        headers = build_hf_headers(token=self._token) | {"Range": f"bytes=0-{length - 1}"}

        def first_bytes() -> bytes:
            with get_session().stream("GET", url, headers=headers, timeout=60) as response:
                hf_raise_for_status(response)
                return next(response.iter_bytes(length), b"")

        return self._call(repository, first_bytes)

    def download(self, uri: str, paths: list[str]) -> Path:
        """The cache folder that then holds these files of the repository."""
        repository, _ = _parse(uri)
        fetch = partial(
            huggingface_hub.hf_hub_download,
            repository.name,
            repo_type=repository.kind,
            revision=self._revision(uri),
            token=self._token,
        )
        for path in paths:
            cached = self._call(repository, partial(fetch, path))
        return Path(str(cached)).parents[path.count("/")]

    def _revision(self, uri: str) -> str:
        revision = _parse(uri)[0].revision or ""
        return revision if re.fullmatch("[0-9a-f]{40}", revision) else self.commit(uri)

    def _listing(self, repository: _Repository) -> tuple[str, list[str]]:
        if repository not in self._listings:
            find = _cached if constants.HF_HUB_OFFLINE else self._asked
            self._listings[repository] = self._call(repository, partial(find, repository))
        return self._listings[repository]

    def _call(self, repository: _Repository, request: Callable[[], Answer]) -> Answer:
        """Sits out a rate limit for as long as the hub asks."""
        deadline = time.monotonic() + _PATIENCE_SECONDS

        def pause(raised: Exception, _: int) -> float:
            error = (isinstance(raised, errors.LocalEntryNotFoundError) and raised.__cause__) or raised
            if time.monotonic() + (seconds := _asked_wait(error)) > deadline:
                has_token = bool(self._token or huggingface_hub.get_token())
                raise _explained(error, repository, has_token) from raised
            log.info("The hub limits the rate of requests; waiting %d s.", seconds)
            return seconds

        with watchdog.on(f"the hub to serve {repository.name}"):
            # The hub client's HTTP library, and so its errors, differ by version.
            return retries.call(request, Exception, pause)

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


def _asked_wait(error: BaseException) -> float:
    """Infinite for anything but a rate limit."""
    if not isinstance(error, errors.HfHubHTTPError) or error.response.status_code != 429:
        return math.inf
    headers = error.response.headers
    window = re.search(r"\br=0\s*;\s*t=(\d{1,9})", headers.get("ratelimit", ""))
    asked = window or re.fullmatch(r"(\d{1,9})", headers.get("retry-after", ""))
    return max(1, int(asked[1])) if asked else _PAUSE_SECONDS


def _explained(error: BaseException, repository: _Repository, has_token: bool) -> EvalrunError:
    what = f"The {repository.kind} {repository.name}"
    not_found = f"{repository.kind.title()}NotFound"
    match error:
        case errors.GatedRepoError():
            page = f"{constants.ENDPOINT}/{'datasets/' * (repository.kind == 'dataset')}{repository.name}"
            fix = (
                f"The token's account needs access: ask for it at {uris.shown(page)}, and check {_TOKEN}."
                if has_token
                else f"Accept its terms at {uris.shown(page)}, and give a token in {_TOKEN}."
            )
            return InvalidInput(f"{what} is gated. {fix}", "AccessDenied")
        case errors.RevisionNotFoundError():
            return InvalidInput(f"{what} has no revision {repository.revision}.", not_found)
        case errors.RemoteEntryNotFoundError():
            return NotFound(f"{what} has no such file: {error.response.url.path}.")
        case errors.HFValidationError():
            return InvalidInput(f"{what} is not a hub id (OWNER/NAME).", not_found)
        case errors.HfHubHTTPError():
            return _refusal(error, what, not_found, has_token)
    message = f"{what} cannot be fetched from the hub: {error}. Without a network, name a folder or S3."
    return Unavailable(message, "HubUnavailable")


def _refusal(error: errors.HfHubHTTPError, what: str, not_found: str, has_token: bool) -> EvalrunError:
    status = error.response.status_code
    if status == 429:
        fix = "Run again later" if has_token else f"A token in {_TOKEN} raises the limit. Or run again later"
        message = f"{what} cannot be fetched: the hub limits the rate of requests. {fix}, or copy it to S3."
        return Unavailable(message, "HubUnavailable")
    if status in (401, 403) and has_token and not isinstance(error, errors.RepositoryNotFoundError):
        message = (
            f"{what} cannot be read with this token (HTTP {status}). Check that {_TOKEN} has not expired, "
            "and that a fine-grained token may read this repository and gated ones."
        )
        return InvalidInput(message, "AccessDenied")
    if status in (401, 403, 404):
        message = f"{what} is not on the hub (HTTP {status}). Check the name; if it is private, set {_TOKEN}."
        return InvalidInput(message, not_found)
    return Unavailable(f"{what} cannot be fetched: the hub answered {status}.", "HubUnavailable")
