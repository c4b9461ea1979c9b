"""The report's gallery: test images with what the model, a baseline and the data say of them."""

import base64
from collections.abc import Sequence

import numpy as np

from trainshed.report.content import Card, Section
from trainshed.workloads.captioning.collection import Entry
from trainshed.workloads.captioning.dataset import Dataset, Words
from trainshed.workloads.captioning.images import Unusable, decode, jpeg_of
from trainshed.workloads.captioning.words import sentence_of

CARDS, _SIDE, _REFERENCES, _LONGEST_TEXT = 16, 224, 2, 300


def gallery(data: Dataset, ours: Sequence[Words], nearest: Sequence[Words]) -> Section:
    """The test split is in the order of its digests, so its first images are a fair draw."""
    cards = []
    for place, image in enumerate(data.splits["test"][:CARDS]):
        entry = data.entries[image]
        texts = [("model", sentence_of(ours[place])), ("nearest", sentence_of(nearest[place]))]
        texts += [("reference", caption) for caption in entry.captions[:_REFERENCES]]
        texts = [(label, _shortened(text)) for label, text in texts]
        cards.append(Card(title=_shortened(entry.name), jpeg=_jpeg(entry), texts=texts))
    kind = "synthetic test images" if data.synthetic else "test images"
    distinct = len(set(map(tuple, ours)))
    text = (
        f"{len(cards)} {kind}, drawn without regard to their scores. The model wrote {distinct:,} "
        f"distinct captions for all {len(ours):,}, of {np.mean(list(map(len, ours))):.1f} words on "
        "average; predictions.parquet has them."
    )
    return Section(name="gallery", title="Gallery", text=text, cards=cards)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def _jpeg(entry: Entry) -> str:
    try:
        image = decode(entry.picture.read()) if entry.picture else None
    except Unusable:  # it was moved or changed while the run trained
        return ""
    return base64.b64encode(jpeg_of(image, _SIDE)).decode() if image else ""
