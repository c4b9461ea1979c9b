"""Images with their captions, how they are decoded, and why some are left out."""

import io
import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from trainshed.errors import UserError, counted, some

_SUFFIXES = ".jpg .jpeg .jfif .png .webp .avif .bmp .gif .tif .tiff .ppm .pgm .heic"
SUFFIXES = frozenset(_SUFFIXES.split())  # HEIC cannot be decoded, but is reported, not passed over
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")  # none starts a program
MAX_PIXELS, MAX_BYTES = 80_000_000, 256 << 20
_LONGEST_SIDE = 1024  # no backbone's input is larger
_MAX_ASPECT_RATIO = 8
THUMBNAIL_SIDE = 16

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
_SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}


class UnusableImage(Exception):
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
            raise UnusableImage("not a regular file")
        if path.stat().st_size > MAX_BYTES:
            raise UnusableImage(f"larger than {MAX_BYTES >> 20} MB")
        return path.read_bytes()
    except OSError as error:
        raise UnusableImage(f"unreadable ({error.strerror})") from None


@dataclass
class CaptionedImage:
    name: str
    captions: list[str]
    split: Split | None = None  # where the data comes with splits
    picture: Picture | None = None  # ready-made features need none


class CaptionSet(NamedTuple):
    entries: list[CaptionedImage]
    origin: str  # for people
    warnings: list[str]


def split_named_in(text: str) -> Split | None:
    """As in captions_val2017 or Flickr_8k.trainImages."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)
    named = {_SPLIT_WORDS[word] for word in map(str.lower, words) if word in _SPLIT_WORDS}
    return named.pop() if len(named) == 1 else None


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def decode(content: bytes) -> Image.Image:
    Image.init()
    try:
        image = Image.open(io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN])
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.draft(None, (_LONGEST_SIDE, _LONGEST_SIDE))  # a JPEG decodes faster at a fraction
        upright = _rgb(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError:
        raise UnusableImage(f"larger than {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise UnusableImage("not in a known image format") from None
    except Exception:  # each of Pillow's decoders fails in its own way
        raise UnusableImage("damaged or cut short") from None
    upright.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    # Backbones scale by the shorter side, which would make a thin strip enormous.
    longest = _MAX_ASPECT_RATIO * min(upright.size)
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


def thumbnail_of(image: Image.Image) -> NDArray[np.uint8]:
    """By it a copy is recognised after it was resized or saved again."""
    return np.asarray(image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR))


def jpeg_of(image: Image.Image, side: int) -> bytes:
    """A small copy, without the metadata: that may say where a photograph was taken."""
    small = image.copy()
    small.thumbnail((side, side))
    small.info.clear()
    small.save(content := io.BytesIO(), "JPEG", quality=85)
    return content.getvalue()


class LeftOut:
    """The images that could not be used, by reason."""

    def __init__(self) -> None:
        self._names: dict[str, list[str]] = defaultdict(list)

    def add(self, name: str, reason: object) -> None:
        self._names[str(reason)].append(name)

    @property
    def warnings(self) -> list[str]:
        return [
            f"Left out {counted(len(names), 'image')}, {reason}: {list_names(names)}."
            for reason, names in self._names.items()
        ]

    def nothing_usable(self) -> UserError:
        return UserError(" ".join(["No image can be used.", *self.warnings]))


def list_names(names: list[str], most: int = 5) -> str:
    """A few of them, without what a terminal would act on."""
    return some(("".join(filter(str.isprintable, name[:100])) for name in names), most)
