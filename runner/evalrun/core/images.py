"""Images in requests. A request names each by a hash of its content, and the plan holds a copy."""

import base64
import io
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from evalrun.core.requests import Message

if TYPE_CHECKING:
    from PIL.Image import Image

NOTE = "with_images"
"""Under this name a summary counts the rows that have images."""
ReadImage = Callable[[str], bytes]
"""From the hash to the content."""


def image_file(content_hash: str) -> str:
    """Its name in the plan's folder."""
    return f"{content_hash}.image"


def with_images(message: Message, hashes: Sequence[str]) -> Message:
    """In the form that chat templates know, with the images before the text."""
    if not hashes:
        return message
    images = [{"type": "image", "image": each} for each in hashes]
    return message | {"content": [*images, {"type": "text", "text": message["content"]}]}


def images_in(messages: Sequence[Message]) -> tuple[str, ...]:
    parts = (part for each in messages if isinstance(each.get("content"), list) for part in each["content"])
    return tuple(part["image"] for part in parts if part.get("type") == "image")


def inlined(messages: Sequence[Message], read: ReadImage) -> list[Message]:
    """In OpenAI's form."""

    def sent(part: Message) -> Message:
        if part.get("type") != "image":
            return part
        return {"type": "image_url", "image_url": {"url": data_uri(read(part["image"]))}}

    return [
        each | {"content": list(map(sent, each["content"]))} if images_in([each]) else each
        for each in messages
    ]


def data_uri(content: bytes) -> str:
    from PIL import Image

    kind = Image.open(io.BytesIO(content)).format or ""
    # A phone's JPEG with a second frame is MPO to Pillow, and a JPEG to all others.
    return f"data:image/{kind.lower().replace('mpo', 'jpeg')};base64,{base64.b64encode(content).decode()}"


def decoded(content: bytes) -> "Image":
    from PIL import Image

    from evalrun.core import pictures

    return pictures.as_seen(Image.open(io.BytesIO(content)))


def as_file(image: "Image") -> bytes:
    """Of an image in memory. PNG holds neither every mode nor, unasked, the rotation."""
    from evalrun.core import pictures

    return pictures.encoded(image if pictures.is_plain(image) else pictures.as_seen(image))
