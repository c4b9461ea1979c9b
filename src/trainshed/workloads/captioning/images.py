"""Image files as upright RGB pictures."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

_SUFFIXES = ".jpg .jpeg .jfif .png .webp .avif .bmp .gif .tif .tiff .ppm .pgm .heic"
SUFFIXES = frozenset(_SUFFIXES.split())  # HEIC cannot be decoded, but is reported, not passed over
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")  # none starts a program
MOST_PIXELS, MOST_BYTES = 80_000_000, 256 << 20
_LONGEST_SIDE = 1024  # no backbone's input is larger
_MOST_OBLONG = 8
LOOK_SIDE = 16


class Unusable(Exception):
    """One image that has to be left out; the message is the reason."""


@dataclass(frozen=True)
class Picture:
    name: str
    read: Callable[[], bytes]

    @classmethod
    def at(cls, path: Path, name: str) -> "Picture":
        return cls(os.fsencode(name).decode(errors="replace"), lambda: _content(path))


def _content(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise Unusable("not a regular file")
        if path.stat().st_size > MOST_BYTES:
            raise Unusable(f"larger than {MOST_BYTES >> 20} MB")
        return path.read_bytes()
    except OSError as error:
        raise Unusable(f"unreadable ({error.strerror})") from None


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def decode(content: bytes) -> Image.Image:
    Image.init()
    try:
        image = Image.open(io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN])
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        image.draft(None, (_LONGEST_SIDE, _LONGEST_SIDE))  # a JPEG decodes faster at a fraction
        upright = _rgb(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError:
        raise Unusable(f"larger than {MOST_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise Unusable("not in a known image format") from None
    except Exception:  # each of Pillow's decoders fails in its own way
        raise Unusable("damaged or cut short") from None
    upright.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    # Backbones scale by the shorter side, which would make a thin strip enormous.
    longest = _MOST_OBLONG * min(upright.size)
    size = (min(upright.width, longest), min(upright.height, longest))
    return upright if size == upright.size else ImageOps.fit(upright, size)


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip 16-bit grey to white
        values = np.nan_to_num(np.asarray(image, np.float64)).clip(0)
        white = 2 ** max(int(np.ceil(values.max())).bit_length(), 1) - 1  # by the bits in use
        image = Image.fromarray((values * 255 / white).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def look_of(image: Image.Image) -> NDArray[np.uint8]:
    """A miniature, by which a copy is recognised after it was resized or saved again."""
    return np.asarray(image.resize((LOOK_SIDE, LOOK_SIDE), Image.Resampling.BILINEAR))


def jpeg_of(image: Image.Image, side: int) -> bytes:
    """A small copy, without the metadata: that may say where a photograph was taken."""
    small = image.copy()
    small.thumbnail((side, side))
    small.info.clear()
    small.save(content := io.BytesIO(), "JPEG", quality=85)
    return content.getvalue()
