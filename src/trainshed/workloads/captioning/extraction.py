"""Running a backbone over images, a batch at a time."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

import numpy as np
import torch
from PIL import Image

from trainshed.workloads.captioning.backbones import Backbone
from trainshed.workloads.captioning.collection import Entry
from trainshed.workloads.captioning.images import Picture, Unusable, decode, look_of
from trainshed.workloads.captioning.store import Store, digest_of

logger = logging.getLogger(__name__)

BATCH, EVERY_SECONDS = 32, 10.0
T = TypeVar("T")
R = TypeVar("R")


class Supply(Protocol):
    """Where features come from: a backbone, or the user's own arrays."""

    name: str  # for people

    @property
    def key(self) -> str:
        """Names the store; with an image's digest, it fixes the features."""

    def digest(self, entry: Entry) -> bytes:
        """May raise `Unusable`."""

    def fill(self, store: Store, missing: dict[bytes, Entry]) -> dict[bytes, str]:
        """Returns the reason for each that could not be added."""


class Extraction:
    def __init__(self, backbone: Backbone) -> None:
        self.backbone, self.name = backbone, backbone.name
        self.key = f"{backbone.digest}-grid{backbone.grid}"

    def digest(self, entry: Entry) -> bytes:
        assert entry.picture
        return digest_of(entry.picture.read())

    def fill(self, store: Store, missing: dict[bytes, Entry]) -> dict[bytes, str]:
        digests = list(missing)
        failures: dict[bytes, str] = {}
        pictures = [entry.picture for entry in missing.values() if entry.picture]
        for start, images in batches(pictures, "Computing features"):
            named = list(zip(digests[start : start + BATCH], images, strict=True))
            failures |= {digest: str(each) for digest, each in named if isinstance(each, Unusable)}
            good = {digest: each for digest, each in named if not isinstance(each, Unusable)}
            if good:
                looks = np.stack([look_of(image) for image in good.values()])
                store.add(list(good), looks, self.backbone.encode(list(good.values())))
        return failures


def batches(
    pictures: Sequence[Picture], doing: str
) -> Iterator[tuple[int, list[Image.Image | Unusable]]]:
    """Each batch's start and images. The next is decoded while the caller works on this one."""

    def submitted(start: int) -> Iterator[Image.Image | Unusable]:
        return pool.map(or_reason(lambda p: decode(p.read())), pictures[start : start + BATCH])

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        coming = submitted(0)
        for start in reported(range(0, len(pictures), BATCH), doing, len(pictures)):
            images, coming = list(coming), submitted(start + BATCH)
            yield start, images


def or_reason(function: Callable[[T], R]) -> Callable[[T], R | Unusable]:
    def attempt(value: T) -> R | Unusable:
        try:
            return function(value)
        except Unusable as reason:
            return reason

    return attempt


def reported(starts: range, doing: str, total: int) -> Iterator[int]:
    """A line now and then, so that long work does not look like a hang."""
    began = last = time.monotonic()
    for done in starts:
        if (now := time.monotonic()) - last >= EVERY_SECONDS and done:
            left, last = (now - began) * (total - done) / done, now
            eta = f"{left / 60:,.0f} min" if left > 90 else f"{left:.0f} s"
            logger.info("%s: %s of %s images, about %s left", doing, f"{done:,}", f"{total:,}", eta)
        yield done
