"""A trained captioner in its model folder, and captions for new images."""

import base64
import binascii
import logging
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from pydantic import BaseModel

from trainshed.config.validation import validate
from trainshed.contract.saved_model import SavedModel
from trainshed.engine.job import Job
from trainshed.errors import UserError
from trainshed.runs.model_folder import Column, write_folder
from trainshed.runs.outputs import cache_folder
from trainshed.tables.files import redact
from trainshed.tables.folders import Downloads, files_under
from trainshed.workloads.captioning.backbones import Backbone, Features, open_backbone
from trainshed.workloads.captioning.beam import search
from trainshed.workloads.captioning.collection import LeftOut
from trainshed.workloads.captioning.dataset import Dataset
from trainshed.workloads.captioning.decoder import Captioner, Sizes
from trainshed.workloads.captioning.extraction import BATCH, batches, or_reason
from trainshed.workloads.captioning.images import Picture, Unusable, is_image
from trainshed.workloads.captioning.layouts import existing
from trainshed.workloads.captioning.ready_made import ReadyMade
from trainshed.workloads.captioning.source import require_extra
from trainshed.workloads.captioning.words import Vocabulary, sentence_of
from trainshed.workloads.loading import Folder
from trainshed.workloads.networks import WEIGHTS, code_digest, restored, weights_of

logger = logging.getLogger(__name__)

VOCABULARY = "vocabulary.txt"
_SCHEMA = {"image": pl.String, "caption": pl.String, "score": pl.Float64, "problem": pl.String}
Batch = list[tuple[str, Features | Unusable]]


class Seeing(BaseModel):
    """The backbone is not in the folder; it is found again, and recognised by its digest."""

    name: str
    digest: str
    grid: int


class Details(BaseModel):
    network: str
    code: str | None
    settings: dict[str, Any]
    sizes: Sizes
    longest: int
    backbone: Seeing | None  # None: trained on ready-made features
    synthetic: bool


def save_model(
    job: Job, network: Captioner, config: Captioner.Config, sizes: Sizes, data: Dataset
) -> None:
    assert job.config.model
    details = Details(
        network=job.config.model.class_path,
        code=code_digest(type(network)),
        settings=config.model_dump(mode="json"),
        sizes=sizes,
        longest=data.longest,
        backbone=data.backbone and Seeing.model_validate(data.backbone, from_attributes=True),
        synthetic=data.synthetic,
    )
    write_folder(
        job.run,
        TrainedCaptioner,
        {WEIGHTS: weights_of(network), VOCABULARY: "\n".join(data.vocabulary.words).encode()},
        inputs=[Column(name="image", type="text")],
        outputs=[
            Column(name="image", type="text"),
            Column(name="caption", type="text", required=False),
            Column(name="score", type="number", required=False),
            Column(name="problem", type="text", required=False),
        ],
        options={"beam_size": config.beam_size, "backbone_path": ""},
        details=details.model_dump(mode="json"),
    )


class TrainedCaptioner(SavedModel):
    reads_text = True  # the names beside ready-made features

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        require_extra()
        details = self.details = validate(Details, folder.manifest.revealed(), under="details")
        kind = folder.subclass(details.network, Captioner)
        config = validate(kind.Config, details.settings, under="details.settings")
        self.network = restored(folder, kind, details.code, config, details.sizes)
        self.vocabulary = Vocabulary(folder.content(VOCABULARY).decode().split("\n"))
        self._backbones: dict[str, Backbone] = {}

    def _parts(self, data: Any, **options: Any) -> Iterator[pl.DataFrame]:
        if not 1 <= (beam_size := options["beam_size"]) <= 64:
            raise UserError(f"beam_size must be from 1 to 64, not {beam_size}.")
        if self.details.synthetic:
            logger.warning("This model has seen only synthetic shapes.")
        downloads = Downloads(cache_folder(), write=False)
        seen = (
            self._seen(pictures_in(data, downloads), options["backbone_path"])
            if self.details.backbone
            else self._given(data, downloads, options["encoding"] or None)
        )
        left_out, held, any_usable = LeftOut(), [], False
        for batch in seen:
            held.append(frame := self._captioned(batch, beam_size))
            for name, problem in frame.select("image", "problem").drop_nulls().iter_rows():
                left_out.add(name, problem)
            if any_usable := any_usable or bool(frame["caption"].count()):
                yield pl.concat(held)
                held.clear()
        if not any_usable:
            raise UserError(" ".join(["No image can be used.", *left_out.warnings]))
        for warning in left_out.warnings:
            logger.warning("%s", warning)

    def input_paths(self, data: str) -> list[str]:
        """Of a folder only the images are read, so the captions may be written beside them."""
        return [data] if Path(data).is_file() else []

    def _seen(self, pictures: list[Picture], backbone_path: str) -> Iterator[Batch]:
        backbone = self._backbone(backbone_path)
        for start, images in batches(pictures, "Captioning"):
            usable = [image for image in images if not isinstance(image, Unusable)]
            features = iter(backbone.encode(usable) if usable else ())
            yield [
                (picture.name, image if isinstance(image, Unusable) else next(features))
                for picture, image in zip(pictures[start : start + BATCH], images, strict=True)
            ]

    def _backbone(self, path: str) -> Backbone:
        trained = self.details.backbone
        assert trained
        if (name := path or trained.name) not in self._backbones:
            try:
                backbone = open_backbone(name, trained.grid)
            except UserError as error:
                raise UserError(f"{error}\nbackbone_path=FOLDER names a copy of it.") from None
            if backbone.digest != trained.digest:
                raise UserError(
                    f"The files of {name} are not those that this model was trained with, which "
                    f"were then at {trained.name}. Name a copy of those with backbone_path=FOLDER."
                )
            self._backbones[name] = backbone
        return self._backbones[name]

    def _given(self, data: Any, downloads: Downloads, encoding: str | None) -> Iterator[Batch]:
        advice = "This model was trained on ready-made features, so give it such features too."
        if not isinstance(data, str | os.PathLike):
            raise UserError(advice)
        try:
            arrays = ReadyMade(os.fspath(data), downloads, encoding)
        except UserError as error:
            raise UserError(f"{error}\n{advice}") from None
        for start in range(0, len(arrays.names), BATCH):
            names = arrays.names[start : start + BATCH]
            yield [(name, or_reason(arrays.features)(name)) for name in names]

    def _captioned(self, batch: Batch, beam_size: int) -> pl.DataFrame:
        usable = [features for _, features in batch if not isinstance(features, Unusable)]
        found = iter(self._search(np.stack(usable), beam_size) if usable else ())
        rows = [
            (name, None, None, str(each))
            if isinstance(each, Unusable)
            else (name, *next(found), None)
            for name, each in batch
        ]
        return pl.DataFrame(rows, _SCHEMA, orient="row")

    def _search(self, features: Features, beam_size: int) -> list[tuple[str, float]]:
        if features.shape[1:] != (trained := self.details.sizes[1:]):
            raise UserError(
                f"These features have the shape {features.shape[1:]}; the model's had {trained}."
            )
        found = search(self.network, torch.from_numpy(features), beam_size, self.details.longest)
        captions = (sentence_of(self.vocabulary.decode(row)) for row in found.tokens.tolist())
        return list(zip(captions, found.scores.tolist(), strict=True))


def pictures_in(data: Any, downloads: Downloads) -> list[Picture]:
    """A file, folder, glob or URL; or a frame whose column `image` holds the files' content."""
    if not isinstance(data, str | os.PathLike):
        if "image" not in getattr(data, "columns", ()):
            raise UserError("Give a path, or a frame with the images' bytes in a column `image`.")
        cells = enumerate(data["image"].to_list())
        return [Picture(str(row), partial(_content_of, cell)) for row, cell in cells]
    pictures, given = [], os.fspath(data)
    path = downloads.local(given, lambda name: is_image(Path(name)), "image")
    for named in (matches := existing(path)):
        if named.is_dir():
            top = named if len(matches) == 1 else Path()
            files = filter(is_image, files_under(named))
            pictures += [Picture.at(file, _relative(file, top)) for file in files]
        elif len(matches) == 1 or is_image(named):
            pictures.append(Picture.at(named, str(named) if path == given else redact(given)))
    if not pictures:
        raise UserError(f"{redact(given)} holds no images, such as JPEG or PNG files.")
    return pictures


def _relative(file: Path, top: Path) -> str:
    return (file.relative_to(top) if file.is_relative_to(top) else file).as_posix()


def _content_of(cell: Any) -> bytes:
    """Never a path: a served model must not open the files that a request names."""
    try:
        return (
            cell
            if isinstance(cell, bytes)
            else base64.b64decode("".join(cell.split()), validate=True)
        )
    except (AttributeError, binascii.Error, ValueError):
        raise Unusable("neither bytes nor base64") from None
