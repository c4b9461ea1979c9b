"""Frozen networks that turn an image into a grid of feature vectors."""

import math
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from trainshed.engine.ranks import CPU, cuda_works
from trainshed.errors import UserError
from trainshed.workloads.captioning import hub

HOG, DEFAULT = "hog", "facebook/dinov2-small"
Features = NDArray[np.float16]


class Backbone(Protocol):
    name: str  # for `open_backbone`
    digest: str
    grid: int

    def encode(self, images: Sequence[Image.Image]) -> Features:
        """[images, regions, width], with the regions row by row."""


def open_backbone(name: str, grid: int, download_to: Path | None = None) -> Backbone:
    return Hog(grid) if name == HOG else Pretrained(hub.locate(name, download_to), grid)


def _regions(maps: Tensor, grid: int) -> Features:
    """From [images, width, rows, columns]; a map that is finer than the grid is averaged."""
    pooled = F.adaptive_avg_pool2d(maps, (min(grid, maps.shape[2]), min(grid, maps.shape[3])))
    return pooled.flatten(2).mT.half().cpu().numpy()


class Hog:
    """Histograms of oriented gradients (Dalal and Triggs, 2005) and mean colours. No weights."""

    name, digest = HOG, "hog-1"
    SIDE, DIRECTIONS, CELLS = 48, 8, 2  # a region holds CELLS x CELLS histograms

    def __init__(self, grid: int) -> None:
        self.grid = grid

    def encode(self, images: Sequence[Image.Image]) -> Features:
        arrays = np.stack([np.asarray(image.resize((self.SIDE, self.SIDE))) for image in images])
        colours = torch.from_numpy(arrays).permute(0, 3, 1, 2) / 255
        down, across = torch.gradient(
            F.avg_pool2d(F.pad(colours, [1] * 4, "replicate"), 3, 1), dim=(2, 3)
        )
        strength, channel = torch.hypot(down, across).max(dim=1, keepdim=True)
        turn = torch.atan2(down.gather(1, channel), across.gather(1, channel)) / math.pi
        direction = (turn * self.DIRECTIONS).round().long() % self.DIRECTIONS
        edges = strength.new_zeros(len(images), self.DIRECTIONS, self.SIDE, self.SIDE)
        maps = torch.cat([colours, edges.scatter_(1, direction, strength)], dim=1)
        cells = F.adaptive_avg_pool2d(maps, self.grid * self.CELLS)
        return _regions(F.pixel_unshuffle(cells, self.CELLS), self.grid)


class Pretrained:
    """The last hidden states of an image model of transformers. It is loaded at its first use."""

    def __init__(self, files: hub.Files, grid: int) -> None:
        self.name, self.digest, self.grid = files.name, files.digest, grid
        self._folder = files.folder

    def encode(self, images: Sequence[Image.Image]) -> Features:
        try:
            return self._encode(*self._parts, images)
        except torch.OutOfMemoryError:
            if len(images) == 1:
                raise
        half = len(images) // 2
        return np.concatenate([self.encode(images[:half]), self.encode(images[half:])])

    @torch.inference_mode()
    def _encode(self, processor: Any, model: Any, images: Sequence[Image.Image]) -> Features:
        pixels = processor(images=list(images), return_tensors="pt")["pixel_values"]
        states = model(pixel_values=pixels.to(model.device)).last_hidden_state
        if states.ndim == 3:  # a square of patches, after any class and register tokens
            side = math.isqrt(states.shape[1])
            states = states[:, -side * side :].mT.unflatten(2, (side, side))
        return _regions(states, self.grid)

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        try:
            with torch.random.fork_rng(devices=[]):
                processor, model = _loaded(self._folder)
                self._try_out(processor, model)
        except Exception as error:  # transformers has no base class for its errors
            reason = " ".join(str(error).split())[:300].partition(". ")[0].rstrip(".")
            raise UserError(
                f"The backbone {self.name} cannot be used: {reason}. It must be an image model "
                f"that transformers itself implements, such as {DEFAULT}; a model's own code is "
                "never run."
            ) from None
        return processor, model.to(_device())

    def _try_out(self, processor: Any, model: Any) -> None:
        square = Image.radial_gradient("L").convert("RGB")
        images = (square, square, square.resize((256, 128)))
        first, again, oblong = (self._encode(processor, model, [image]) for image in images)
        if first.shape != oblong.shape:
            raise ValueError("its features' shape depends on the image's")
        if not np.allclose(first, again, atol=1e-2):
            raise ValueError("its features differ from call to call")


def _loaded(folder: Path) -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()  # it would list the classifier that is left out
    transformers.logging.disable_progress_bar()
    safely: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    model, loading = transformers.AutoModel.from_pretrained(
        folder, use_safetensors=True, output_loading_info=True, **safely
    )
    if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
        raise ValueError(f"its weights lack {len(missing)} tensors, such as {missing[0]}")
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **safely)
    return processor, getattr(model, "vision_model", model).float().eval()  # CLIP has two towers


def _device() -> torch.device:
    """hardware=cpu hides the GPUs, which torch misses if it has already looked for them."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "" or not cuda_works():
        return CPU
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
