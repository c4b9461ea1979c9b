"""`data=captions`: read the captions, cache the images' features, split by image."""

import hashlib
import json
import logging
import math
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from trainshed.config import extras
from trainshed.config.parts import Settings
from trainshed.errors import UserError
from trainshed.files.text import EncodingName
from trainshed.tables.folders import Downloads
from trainshed.workloads.captioning import backbones, splits
from trainshed.workloads.captioning.caption_files import Columns
from trainshed.workloads.captioning.collection import Collection, Entry, LeftOut, counted, some
from trainshed.workloads.captioning.copies import groups_of
from trainshed.workloads.captioning.dataset import Dataset, Ints, Outline, Words
from trainshed.workloads.captioning.extraction import Extraction, Supply, or_reason, reported
from trainshed.workloads.captioning.images import Unusable
from trainshed.workloads.captioning.layouts import may_be_read, read_layout
from trainshed.workloads.captioning.ready_made import ReadyMade
from trainshed.workloads.captioning.sample import shapes
from trainshed.workloads.captioning.store import Store
from trainshed.workloads.captioning.words import Vocabulary, words_of

logger = logging.getLogger(__name__)

_EXTRA = ("huggingface_hub", "regex", "sacrebleu", "safetensors", "transformers")
Fraction = Annotated[float, Field(gt=0, lt=1)]


def require_extra() -> None:
    extras.require("vision", _EXTRA, user="Captioning")


class CaptionSource:
    class Config(Settings):
        path: str | None
        images_path: str | None
        image: str | None
        caption: str | None
        encoding: EncodingName | None = None
        split: tuple[Fraction, Fraction, Fraction] | None
        backbone_path: str | None = Field(min_length=1)
        features_path: str | None
        grid: int = Field(ge=1, le=24)
        min_count: int = Field(ge=1)
        max_words: int = Field(ge=1, le=512)

        @model_validator(mode="after")
        def _fit_together(self) -> Self:
            if self.split and not math.isclose(sum(self.split), 1):
                raise ValueError("the three fractions of data.split must add up to 1")
            if self.backbone_path and self.features_path:
                raise ValueError("give either data.backbone_path or data.features_path")
            if self.path is None and (self.images_path or self.features_path):
                raise ValueError("name the captions too, with data.path")
            return self

    def __init__(self, config: Config) -> None:
        require_extra()
        self.config = config

    def prepare(self, cache: Path, *, write: bool = True) -> Dataset | Outline:
        downloads = Downloads(cache, write=write)
        collection, left_out = self._collection(downloads), LeftOut()
        with tempfile.TemporaryDirectory(prefix="trainshed-") as scratch:
            supply = self._supply(downloads, None if write else Path(scratch))
        warnings = list(collection.warnings)
        images = _distinct(_worded(collection.entries, left_out), supply, left_out, warnings)
        _require_some(images, left_out)
        summary = {"captions_from": collection.origin, "features": supply.name}
        outline = Outline(self._fingerprint(images, supply), summary, warnings)
        if not write:
            return replace(outline, warnings=warnings + left_out.warnings)
        with Store.locked(cache, supply.key) as store:
            missing = {digest: each for digest, each in images.items() if digest not in store.rows}
            for digest, reason in supply.fill(store, missing).items():
                left_out.add(images.pop(digest).name, reason)
            _require_some(images, left_out)
            records, rows = store.records(), np.array([store.rows[digest] for digest in images])
        warnings += left_out.warnings
        return self._dataset(outline, list(images.values()), records, rows, supply)

    def require_all_named(self) -> None:
        path = self.config.path
        if (
            path
            and Path(path).is_file()
            and not (self.config.images_path or self.config.features_path)
        ):
            raise UserError(
                f"data.path={path} would travel without its images. Name the folder that holds "
                "both, or add data.images_path=FOLDER."
            )

    def _collection(self, downloads: Downloads) -> Collection:
        config = self.config
        if config.path is None:
            return shapes()
        columns = Columns(config.image, config.caption)
        local = partial(downloads.local, keep=may_be_read, kinds="image or caption")
        path, images_path = local(config.path), config.images_path and local(config.images_path)
        return read_layout(
            path,
            images_path,
            columns,
            needs_images=not config.features_path,
            encoding=config.encoding,
        )

    def _supply(self, downloads: Downloads, download_to: Path | None) -> Supply:
        config = self.config
        if config.features_path:
            return ReadyMade(config.features_path, downloads, config.encoding)
        name = config.backbone_path or (backbones.DEFAULT if config.path else backbones.HOG)
        return Extraction(backbones.open_backbone(name, config.grid, download_to))

    def _fingerprint(self, images: dict[bytes, Entry], supply: Supply) -> str:
        digest = hashlib.sha256(supply.key.encode())
        for key, entry in images.items():
            digest.update(key + json.dumps([entry.captions, entry.split]).encode())
        return digest.hexdigest()

    def _dataset(
        self, outline: Outline, entries: list[Entry], records: Any, rows: Ints, supply: Supply
    ) -> Dataset:
        config, warnings = self.config, outline.warnings
        backbone = supply.backbone if isinstance(supply, Extraction) else None
        groups = _groups(records["look"][rows], warnings) if backbone else np.arange(len(rows))
        parts, how = splits.assign(entries, groups.tolist(), config.split, warnings)
        words = [[list(map(sys.intern, words_of(c))) for c in entry.captions] for entry in entries]
        training = [caption for image in parts["train"] for caption in words[image]]
        vocabulary = self._vocabulary(training, warnings)
        sizes = {f"{split}_images": len(images) for split, images in parts.items()}
        captions = sum(len(words[image]) for images in parts.values() for image in images)
        return Dataset(
            outline.fingerprint,
            outline.summary
            | {"splits": how, **sizes, "captions": captions, "words": len(vocabulary.words)},
            warnings,
            entries,
            words,
            groups,
            {split: np.array(images) for split, images in parts.items()},
            vocabulary,
            longest=min(config.max_words, max(map(len, training))),
            stored=records["features"],
            rows=rows,
            backbone=backbone,
            synthetic=config.path is None,
        )

    def _vocabulary(self, training: list[Words], warnings: list[str]) -> Vocabulary:
        most, least = self.config.max_words, self.config.min_count
        if long := sum(len(words) > most for words in training):
            warnings.append(f"Cut {counted(long, 'training caption')} at data.max_words={most}.")
        vocabulary = Vocabulary.of((words[:most] for words in training), least)
        if not vocabulary.words:
            raise UserError(
                f"No word occurs {least} times in the training captions. Lower data.min_count."
            )
        return vocabulary


def _worded(entries: list[Entry], left_out: LeftOut) -> list[Entry]:
    kept = []
    for entry in entries:
        if captions := sorted(caption for caption in entry.captions if words_of(caption)):
            kept.append(replace(entry, captions=captions))
        else:
            left_out.add(entry.name, "without a caption")
    return kept


def _distinct(
    entries: list[Entry], supply: Supply, left_out: LeftOut, warnings: list[str]
) -> dict[bytes, Entry]:
    """One entry for each content, in the order of the digests: names and row order play no part."""
    images: dict[bytes, Entry] = {}
    copies = []
    for index in reported(range(len(entries)), "Reading", len(entries)):
        entry = entries[index]
        digest = or_reason(supply.digest)(entry)
        if isinstance(digest, Unusable):
            left_out.add(entry.name, str(digest))
        elif (first := images.setdefault(digest, entry)) is not entry:
            first.captions = sorted((Counter(first.captions) | Counter(entry.captions)).elements())
            first.split = splits.earliest([first.split, entry.split])
            copies.append(f"{entry.name} with {first.name}")
    if copies:
        warnings.append(
            f"Merged {counted(len(copies), 'image')} with an identical one, in the earlier of "
            f"their splits: {some(copies)}."
        )
    return dict(sorted(images.items()))


def _require_some(images: dict[bytes, Entry], left_out: LeftOut) -> None:
    if not images:
        raise UserError(" ".join(["No image can be used.", *left_out.warnings]))


def _groups(looks: Any, warnings: list[str]) -> Ints:
    groups = groups_of(looks)
    sizes = np.bincount(groups)
    # Scans of one form look alike without being copies, and would leave nothing to split.
    crowd = sizes[groups] > max(20, len(groups) // 10)
    if crowd.any():
        warnings.append(
            f"{counted(int(crowd.sum()), 'image')} look too much alike to tell copies apart, so "
            "only identical files among them are kept in one split."
        )
    return np.where(crowd, len(groups) + np.arange(len(groups)), groups)
