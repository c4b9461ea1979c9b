"""From data.path to images with their captions: Flickr8k, COCO, a table, or a text per image."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from trainshed.errors import UserError
from trainshed.files.downloads import ONLY_WHAT_IS_NAMED
from trainshed.files.walk import files_of, require_matches, root_of, walk
from trainshed.runs.directory import RunDir
from trainshed.workloads.captioning.caption_files import (
    CaptionReader,
    NoCaptions,
    on_one_line,
    read_lines,
)
from trainshed.workloads.captioning.images import (
    SUFFIXES,
    CaptionedImage,
    CaptionSet,
    LeftOut,
    Picture,
    Split,
    UnusableImage,
    is_image,
    list_names,
    split_named_in,
)

_READABLE = re.compile(r"\.(txt|token|csv|tsv|jsonl?|parquet|xlsx?|ods)(\.(gz|zst|bz2|xz))?$", re.I)
# What lies beside the captions in the downloads of Flickr8k and COCO.
_OTHER = re.compile(
    r"lemma|(expert|crowdflower)annotations|^(instances|person_keypoints|stuff|panoptic|image_info)_"
    r"|^(readme|licen[cs]e)",
    re.I,
)
_LIKELY = re.compile(r"caption|\btoken\b|metadata|^dataset_|^results\b", re.I)
_BESIDE_IMAGES = re.compile(r"annot|text|caption|label", re.I)
_ByFile = dict[Path, list[CaptionedImage]]  # the images that each file of captions names


def is_image_or_captions(name: str) -> bool:
    """Whether a file that was found in a folder may be needed."""
    return is_image(Path(name)) or _may_hold_captions(Path(name))


def _may_hold_captions(file: Path) -> bool:
    return bool(_READABLE.search(file.name) and not _OTHER.search(file.name))


def read_layout(
    path: str, images_path: str | None, reader: CaptionReader, *, needs_images: bool = True
) -> CaptionSet:
    named = require_matches(path)
    root = root_of(path) if root_of(path).is_dir() else root_of(path).parent
    if named == [Path(path)] and named[0].is_file():
        captions = {named[0]: reader.read(named[0])}
        files = sorted(root.glob("Flickr*Images.txt"))
    else:
        files = files_of(path)
        captions = _find_captions(files, reader, path)
    _give_splits(captions, [file for file in files if file not in captions], root, reader.encoding)
    images, left_out = _ImageFinder(images_path or str(_images_folder(root))), LeftOut()
    entries = _match_images(captions, images, left_out, needs_images)
    origin = list_names([file.name for file in captions])
    if not entries:
        raise UserError(
            f"None of the images that {origin} names is under "
            f"{list_names(list(map(str, images.places)))}. {' '.join(left_out.warnings)} "
            f"Name their folder with data.images_path=FOLDER. {ONLY_WHAT_IS_NAMED}"
        )
    return CaptionSet(entries, origin, reader.warnings + left_out.warnings)


def _find_captions(files: list[Path], reader: CaptionReader, path: str) -> _ByFile:
    """The files that are named like captions; failing those, any table; or a text per image."""
    images = {file.with_suffix(""): file for file in files if is_image(file)}
    beside = [file for file in files if file.suffix == ".txt" and file.with_suffix("") in images]
    tables = sorted(filter(_may_hold_captions, set(files) - set(beside)))
    tables = [file for file in tables if not any(RunDir(up).exists() for up in file.parents)]
    refusals: list[NoCaptions] = []
    for likely in (True, False):
        found = {}
        for file in (file for file in tables if bool(_LIKELY.search(file.name)) == likely):
            try:
                found[file] = reader.read(file)
            except NoCaptions as refusal:
                refusals.append(refusal)
                if likely:
                    reader.warnings.append(f"Skipped: {refusal}")
        if found:
            return found
    for file in beside:
        captions = list(map(on_one_line, read_lines(file, reader.encoding)))
        found[file] = [CaptionedImage(images[file.with_suffix("")].name, captions)]
    if found:
        return found
    if refusals:
        raise refusals[0]
    raise UserError(
        f"{path} holds no captions: no Flickr8k token file, COCO annotations or table. If they lie "
        "apart from the images, use data.path=CAPTIONS data.images_path=FOLDER. Unpack archives."
    )


def _give_splits(captions: _ByFile, others: list[Path], root: Path, encoding: str | None) -> None:
    """Without a column, a split list decides, and then the path of the file of captions."""
    listed: dict[str, Split] = {}
    for file in others:  # such as Flickr_8k.trainImages.txt, with one name a line
        split = split_named_in(file.stem) if file.suffix == ".txt" else None
        if split and not any(file.with_suffix(each).exists() for each in (".jpg", ".png")):
            listed |= dict.fromkeys(read_lines(file, encoding), split)
    names = NameMatcher(listed)
    for file, entries in captions.items():
        is_about_one = file.stem == Path(entries[0].name).stem  # driving_test.txt names no split
        own = split_named_in((file.parent if is_about_one else file).relative_to(root).as_posix())
        for entry in entries:
            with suppress(UnusableImage):
                entry.split = entry.split or listed[names.find(entry.name)]
            entry.split = entry.split or own


def _images_folder(root: Path) -> Path:
    """COCO's annotations/ and Flickr8k_text/ lie beside the folders of images."""
    is_aside = _BESIDE_IMAGES.search(root.name) and not any(map(is_image, walk(root)))
    return root.absolute().parent if is_aside else root


def _match_images(
    captions: _ByFile, images: "_ImageFinder", left_out: LeftOut, needs_images: bool
) -> list[CaptionedImage]:
    """One entry for each image file, however many names and files of captions stand for it."""
    matched: dict[str, CaptionedImage] = {}
    for file, entries in captions.items():
        for entry in entries:
            try:
                entry.picture = images.find(entry.name, file, entry.split)
            except UnusableImage as reason:
                if needs_images:
                    left_out.add(entry.name, reason)
                    continue
            key = entry.picture.name if entry.picture else entry.name
            entry.split = entry.split or split_named_in(Path(key).parent.name)
            if (first := matched.setdefault(key, entry)) is not entry:
                # Downloads hold the same captions in several forms.
                first.captions += (Counter(entry.captions) - Counter(first.captions)).elements()
                first.split = first.split or entry.split
    return list(matched.values())


class _ImageFinder:
    def __init__(self, path: str) -> None:
        self._path, self.places = path, require_matches(path)
        self._top = Path(os.path.commonpath([place.absolute() for place in self.places]))

    @cached_property
    def _names(self) -> "NameMatcher":
        """Built only if a name is not simply a path: the folder may be large."""
        return NameMatcher(str(file.absolute()) for file in files_of(self._path) if is_image(file))

    def find(self, name: str, listed_in: Path, split: Split | None) -> Picture:
        plain = (folder / name for folder in (listed_in.parent, self._top))
        found = next((path for path in plain if os.path.isfile(path)), None)  # noqa: PTH113
        path = Path(os.path.normpath((found or Path(self._names.find(name, split))).absolute()))
        inside = path.is_relative_to(self._top)
        return Picture.at(path, (path.relative_to(self._top) if inside else path).as_posix())


class NameMatcher:
    """Finds the file or the array that a name in a list stands for.

    Names are often written on another machine: with its folders, its slashes and its case.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._folders: set[str] = set()
        for name in names:
            *folders, last = _parts(name)
            self._by_stem[_stem(last)].append(name)
            self._folders.update(folders[-1:])

    def find(self, name: str, split: Split | None = None) -> str:
        wanted = _parts(name)
        matches = self._by_stem.get(_stem(wanted[-1]), [])
        if len(wanted) > 1 and wanted[-2] in self._folders:  # dogs/1.jpg is not cats/1.jpg
            matches = [match for match in matches if _parts(match)[-2:-1] == wanted[-2:-1]]
        if len(matches) > 1:
            closeness = {match: _closeness(match, wanted, split) for match in matches}
            best = max(closeness.values())
            matches = [match for match in matches if closeness[match] == best]
        if len(matches) != 1:
            raise UnusableImage("named like several files" if matches else "not found")
        return matches[0]


def _parts(name: str) -> list[str]:
    return re.split(r"[/\\]+", unicodedata.normalize("NFC", name).casefold())


def _stem(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    stem = stem if dot + suffix in SUFFIXES else name
    return stem.lstrip("0") if stem.isdecimal() else stem  # COCO pads its ids; spreadsheets do not


def _closeness(match: str, wanted: list[str], split: Split | None) -> tuple[int, bool]:
    """How many parts agree, counted from the end; and whether it lies in its split's folder."""
    parts = _parts(match)
    same = [ours == theirs for ours, theirs in zip(parts[::-1], wanted[::-1], strict=False)]
    nearest = next(filter(None, map(split_named_in, reversed(parts[:-1]))), None)
    in_split = split is not None and split == nearest
    return [*same, False].index(False), in_split
