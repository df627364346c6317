"""A row's images: found, checked, and copied beside the plan under a hash of their content."""

import base64
import hashlib
import io
import os
import re
import struct
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from evalrun.core.errors import EvalrunError, InvalidRow
from evalrun.core.hashing import digest
from evalrun.core.images import image_file
from evalrun.core.values import as_structure
from evalrun.core.warnings import warn
from evalrun.datasets import limits
from evalrun.storage import NotFound, Storage, uris
from evalrun_api.base import BUCKET_SCHEMES
from evalrun_api.evaluator import Evaluator

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_IMAGES = 256
MOST_BYTES = 20 * limits.MIB
MOST_PIXELS = 50_000_000
# llama.cpp and Ollama refuse WebP, and OpenAI a GIF that moves.
_SENT_AS_THEY_ARE = ("PNG", "JPEG", "MPO")
_PHOTOGRAPHS = ("JPEG", "MPO", "WEBP")
_LARGEST_PHOTOGRAPH_AS_PNG = 5 * limits.MIB
# Part of a redrawn image's hash. Raise it when core/pictures.py would draw one otherwise.
_DRAWING = b"as seen 1:"
_READ = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
# A data URI, or the bare base64 of a JPEG or a PNG.
_INLINE = re.compile(r"data:[^,]{0,100};base64,|(?=(?:/9j/|iVBORw0KGgo)[\w+/=\s]{60})")
_HASH = "sha256:"
_SCHEMES = ("", "file", *BUCKET_SCHEMES, "hf", "http", "https")


def references(value: Any) -> list[str]:
    """From a text, a list, or the objects of `datasets` and OpenAI. An empty cell holds no image."""
    value = as_structure(value.strip() if isinstance(value, str) else value)
    if isinstance(value, list):
        return [each for item in value for each in references(item)]
    if isinstance(value, dict) and value.keys() & (names := ("bytes", "path", "url", "image_url")):
        return references(next(filter(None, map(value.get, names)), None))
    if not isinstance(value, str | None):
        raise InvalidRow("invalid_image", f"images must hold URIs or bytes, not {value!r:.80}")
    return [value] if value else []


class Images:
    def __init__(self, storage: Storage, evaluator: Evaluator, plan_folder: Path | None) -> None:
        self._storage, self._plan_folder, self._evaluator = storage, plan_folder, evaluator
        self._hashes: dict[str, str] = {}
        self._kept: dict[str, str] = {}
        self.unread = 0
        """Rows with recorded replies. Their scores do not depend on the image."""

    def pin(self, value: Any, columns: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
        """The hashes, and the columns with a hash in place of each image that they hold."""
        try:
            if len(named := references(value)) > MOST_IMAGES:
                raise InvalidRow(
                    "too_many_images", f"the row has {len(named)} images; the limit is {MOST_IMAGES}"
                )
            hashes = [self._pin(each) for each in named]
        except (InvalidRow, EvalrunError):
            if not self._evaluator.is_recorded:
                raise
            self.unread += 1
            return [digest(value)], columns
        for reference, content_hash in zip(named, hashes, strict=True):
            if _INLINE.match(reference):
                columns = _replaced(columns, reference, _HASH + content_hash)
        return hashes, columns

    def _pin(self, reference: str) -> str:
        if reference.startswith(_HASH):
            if not self._evaluator.is_recorded:
                raise InvalidRow(
                    "image_not_found", "the row holds only an image's hash; use the first dataset"
                )
            return reference.removeprefix(_HASH)
        if inline := _INLINE.match(reference):
            return self._keep(_decoded(reference[inline.end() :]), "the image in the row")
        if reference not in self._hashes:
            uri = self._located(reference)
            try:
                content = self._storage.read(uri, MOST_BYTES + 1)
            except NotFound as error:
                advice = "a relative path starts at dataset.files, or else at the dataset's folder"
                raise InvalidRow(
                    "image_not_found", f"there is no {uris.shown(uri):.300}; {advice}"
                ) from error
            self._hashes[reference] = self._keep(content, uris.shown(uri))
        return self._hashes[reference]

    def _located(self, reference: str) -> str:
        dataset = self._evaluator.dataset
        folder = dataset.files or uris.parent(dataset.uri)
        if not reference.isprintable() or uris.scheme(reference) not in _SCHEMES:
            raise InvalidRow("invalid_image", f"{reference!r:.80} is neither a path, a URI nor an image")
        if uris.scheme(reference) not in ("", "file"):
            return reference
        path = reference.removeprefix("file://").replace("\\", "/").removeprefix("./")
        if not uris.scheme(folder):
            return os.path.join(folder, path)
        if path.startswith("/"):
            message = f"a dataset from elsewhere may not name {path!r:.80} on this machine; set dataset.files"
            raise InvalidRow("invalid_image", message)
        return uris.join(folder, quote(path) if uris.scheme(folder).startswith("http") else path)

    def _keep(self, content: bytes, name: str) -> str:
        own_hash = hashlib.sha256(content).hexdigest()
        if own_hash not in self._kept:
            self._kept[own_hash], sent = _as_sent(content, own_hash, name)
            if self._plan_folder:
                (self._plan_folder / image_file(self._kept[own_hash])).write_bytes(sent)
        return self._kept[own_hash]


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text + "==")
    except ValueError as error:
        raise InvalidRow("invalid_image", "the image in the row is broken base64") from error


def _as_sent(content: bytes, own_hash: str, name: str) -> tuple[str, bytes]:
    """The hash, and a file that every server and processor reads as a person sees the image.

    The hash is the file's own only while the pixels are. It is never that of our copy, whose bytes
    depend on the release of Pillow.
    """
    from evalrun.core import pictures

    image, has_more_frames = _opened(content, name)
    if has_more_frames:
        warn("An image has several frames or pages. Only the first is shown to the model.")
    is_plain = pictures.is_plain(image)
    if is_plain and image.format in _SENT_AS_THEY_ARE:
        return own_hash, content
    sent = pictures.encoded(seen := pictures.as_seen(image))
    if image.format in _PHOTOGRAPHS and len(sent) > _LARGEST_PHOTOGRAPH_AS_PNG:
        is_plain, sent = False, pictures.encoded(seen, "JPEG", quality=95, subsampling=0)
    return own_hash if is_plain else hashlib.sha256(_DRAWING + content).hexdigest(), sent


def _opened(content: bytes, name: str) -> tuple["Image", bool]:
    """And whether it has further frames."""
    from PIL import Image

    if len(content) > MOST_BYTES:
        raise InvalidRow("image_too_large", f"{name} is larger than {MOST_BYTES // limits.MIB} MiB")
    too_large = InvalidRow("image_too_large", f"{name} has more than {MOST_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(content), formats=_READ)
        if image.width * image.height > MOST_PIXELS:
            raise too_large
        has_more_frames = image.format != "MPO" and getattr(image, "is_animated", False)
        image.load()
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, IndexError, struct.error) as error:
        raise InvalidRow("invalid_image", f"{name} is no whole image in {', '.join(_READ)}") from error
    return image, has_more_frames


def _replaced(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {name: _replaced(member, old, new) for name, member in value.items()}
    if isinstance(value, list):
        return [_replaced(item, old, new) for item in value]
    return value.replace(old, new) if isinstance(value, str) else value
