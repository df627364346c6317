"""An image as a person sees it: upright, opaque and in 8 bits.

Processors and servers each drop another part of that, such as the EXIF rotation or the transparency.
"""

import io
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

_PLAIN_MODES = ("1", "L", "LA", "P", "PA", "RGB", "RGBA")
# A file does not say how many of its bits are used: 12-bit scans come in 16, and floats go to 1 or to 255.
_FULL_SCALES = (1, 255, 4095, 65535)
_WHITE_IS_ZERO = 0
_FAINTEST_ON_WHITE = 240


def is_plain(image: Image.Image) -> bool:
    """Whether its stored pixels, taken as RGB, are what a person sees."""
    return image.mode in _PLAIN_MODES and not _turn(image) and not _is_see_through(image)


def as_seen(image: Image.Image) -> Image.Image:
    """In RGB, and with no metadata that a reader could apply a second time."""
    is_inverted = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
    turn, image = _turn(image), image.copy()
    image.info = {name: image.info[name] for name in ("transparency", "icc_profile") if name in image.info}
    image.getexif()[ExifTags.Base.Orientation] = turn
    ImageOps.exif_transpose(image, in_place=True)
    if _is_deep(image):
        image = _in_8_bits(image, is_inverted)
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        image = _by_profile(image, profile)
    seen = _on_a_ground(image.convert("RGBA")) if _is_see_through(image) else image.convert("RGB")
    seen.info = {}
    return seen


def encoded(image: Image.Image, kind: str = "PNG", **settings: Any) -> bytes:
    image.save(content := io.BytesIO(), kind, **settings)
    return content.getvalue()


def _turn(image: Image.Image) -> int:
    """EXIF's number for it, or 0."""
    image.load()  # which turns a TIFF
    with suppress(Exception):  # viewers pass over damaged metadata, on which Pillow fails in many ways
        if (turn := image.getexif().get(ExifTags.Base.Orientation, 0)) in range(2, 9):
            return int(turn)
    return 0


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_see_through(image: Image.Image) -> bool:
    return image.has_transparency_data and any(image.convert("RGBA").getchannel("A").histogram()[:255])


def _on_a_ground(image: Image.Image) -> Image.Image:
    """White, as on a page, unless nothing would be left to see."""
    white, black = (
        Image.alpha_composite(Image.new("RGBA", image.size, c), image) for c in ("white", "black")
    )
    vanishes = np.asarray(white).min() >= _FAINTEST_ON_WHITE and image.getbbox()
    return (black if vanishes else white).convert("RGB")


def _in_8_bits(image: Image.Image, is_inverted: bool) -> Image.Image:
    """By the full scale that its values fill, or else from its darkest to its brightest."""
    values = np.array(image, np.float32)
    finite = values[np.isfinite(values)]
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    top = next((full for full in _FULL_SCALES if low == 0 and full / 16 < high <= full), high)
    shares = (np.nan_to_num(values, nan=low, posinf=top, neginf=low) - low) / (top - low or 1)
    # Pillow inverts such a TIFF only up to 8 bits.
    grey = Image.fromarray(np.rint(255 * (1 - shares if is_inverted else shares)).astype(np.uint8))
    if (hidden := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != hidden))
    return grey


def _by_profile(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms

    with suppress(ImageCms.PyCMSError):  # viewers, too, pass over a damaged profile
        screen = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB") or image
    return image
