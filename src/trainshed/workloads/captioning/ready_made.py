"""Features that the user computed: arrays by image name in .npz, safetensors or .npy files."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.errors import UserError
from trainshed.files.downloads import Downloads
from trainshed.files.walk import require_matches, walk
from trainshed.workloads.captioning.caption_files import read_lines
from trainshed.workloads.captioning.features import Features
from trainshed.workloads.captioning.images import CaptionedImage, UnusableImage
from trainshed.workloads.captioning.layouts import NameMatcher

_SUFFIXES = (".npz", ".npy", ".safetensors")
_PICKLES = (".pkl", ".pickle", ".p", ".pt", ".pth", ".joblib")
_NAME_KEYS = {"names", "ids", "images", "image_ids", "filenames", "file_names"}
_CONVERT = (
    "is a pickle, which can run code when it is loaded. If you trust it, convert it once in "
    "Python, from a dict of arrays by image name: "
    "numpy.savez('features.npz', **pickle.load(open('features.pkl', 'rb')))"
)

Arrays = dict[str, Callable[[], NDArray[Any]]]


class ReadyMadeFeatures:
    name = "ready-made"

    def __init__(self, path: str, downloads: Downloads, encoding: str | None = None) -> None:
        self._arrays: Arrays = {}
        path = downloads.local(path, lambda name: name.endswith((*_SUFFIXES, ".txt")), "features")
        for named in require_matches(path):
            files = list(walk(named)) if named.is_dir() else [named]
            usable = [file for file in files if file.suffix.lower() in _SUFFIXES]
            others = [file for file in files if file.suffix.lower() in _PICKLES or file == named]
            for file in usable or others[:1]:
                root = named if named.is_dir() else named.parent
                self._arrays |= _arrays_in(file, root, encoding)
        if not self._arrays:
            raise UserError(f"{path} holds no features in .npz, .npy or .safetensors files.")
        self.names, self._label = list(self._arrays), path
        self._matcher = NameMatcher(self.names)
        self._shape: tuple[int, ...] | None = None

    @property
    def key(self) -> str:
        """Known once an array has been read."""
        return f"ready-made-{'x'.join(map(str, self._shape or ()))}"

    def features(self, name: str) -> Features:
        with _explaining_errors(self._label):
            array = _as_regions(self._arrays[name](), name)
        self._shape = self._shape or array.shape
        if array.shape != self._shape:
            raise UserError(
                f"The features of {name} have the shape {array.shape}, and those before them "
                f"{self._shape}. Each image needs the same number of regions, of the same width."
            )
        with np.errstate(over="ignore"):
            features = array.astype(np.float16, order="C")
        if not np.isfinite(features).all():
            raise UnusableImage("with features that are NaN or beyond 65,504")
        return features

    def features_of(self, entry: CaptionedImage) -> Features:
        try:
            name = self._matcher.find(entry.name, entry.split)
        except UnusableImage:
            if len(self.names) == 1:
                raise UserError(
                    f"{self._label} holds one array, {self.names[0]}, and no names for its rows. "
                    f"List those beside a .npy file, one a line, in {self.names[0]}.txt; or put "
                    "them into a .npz file, as `names`."
                ) from None
            raise UnusableImage(
                f"without features (those are named like {self.names[0]})"
            ) from None
        return self.features(name)


def _as_regions(array: NDArray[Any], name: str) -> NDArray[Any]:
    """[regions, width], from a vector, a list of vectors, or a square map in either order."""
    array = array.squeeze()
    if not 1 <= array.ndim <= 3 or array.dtype.kind not in "fiu" or not array.size:
        raise UserError(
            f"The features of {name} are {array.dtype} of shape {array.shape}. They must be "
            "numbers, as [width], [regions, width] or [rows, columns, width]."
        )
    if array.ndim == 3 and array.shape[0] != array.shape[1] == array.shape[2]:
        array = np.moveaxis(array, 0, 2)
    return array.reshape(-1, array.shape[-1])


def _arrays_in(file: Path, root: Path, encoding: str | None) -> Arrays:
    suffix = file.suffix.lower()
    if suffix not in _SUFFIXES:
        other = "must be a .npz, .npy or .safetensors file."
        raise UserError(f"{file} {_CONVERT if suffix in _PICKLES else other}")
    with _explaining_errors(str(file)):
        if suffix == ".safetensors":
            return _in_safetensors(file)
        if suffix == ".npz":
            return _in_npz(file)
        if (listing := file.with_suffix(".txt")).is_file():
            names = read_lines(listing, encoding)
            return _by_row(names, np.load(file, "r", allow_pickle=False), file)
    return {file.relative_to(root).as_posix()[:-4]: partial(np.load, file, allow_pickle=False)}


def _in_safetensors(file: Path) -> Arrays:
    from safetensors import safe_open

    tensors = safe_open(file, "pt")  # numpy has no bfloat16

    def read(name: str) -> NDArray[Any]:
        return tensors.get_tensor(name).float().numpy()

    return {name: partial(read, name) for name in tensors.keys()}  # noqa: SIM118


def _in_npz(file: Path) -> Arrays:
    archive = np.load(file, allow_pickle=False)
    keys = set(archive.files)
    if len(keys) == 2 and len(listing := keys & _NAME_KEYS) == 1:
        names = archive[min(listing)].astype(str).tolist()
        return _by_row(names, archive[min(keys - listing)], file)
    return {name: partial(archive.__getitem__, name) for name in archive.files}


def _by_row(names: Sequence[str], stack: NDArray[Any], file: Path) -> Arrays:
    if len(names) != len(stack):
        raise UserError(f"{file} has features for {len(stack):,} images, but {len(names):,} names.")
    return {name: partial(stack.__getitem__, row) for row, name in enumerate(names)}


@contextmanager
def _explaining_errors(label: str) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except UserError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, SafetensorError) as error:
        if "pickle" in str(error) or "Python objects" in str(error):
            raise UserError(
                f"{label} holds no plain arrays. It is damaged, or it {_CONVERT}"
            ) from None
        raise UserError(f"{label} is damaged or cut short ({error}). Save it again.") from None
