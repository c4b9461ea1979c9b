"""From data.path to images with their captions: Flickr8k, COCO, a table, or a text per image."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from trainshed.config.paths import root_of
from trainshed.errors import UserError
from trainshed.runs.directory import RunDir
from trainshed.tables.files import find_files
from trainshed.tables.folders import ONLY_WHAT_IS_NAMED, files_under
from trainshed.workloads.captioning.caption_files import (
    Columns,
    NoCaptions,
    Row,
    read_captions,
    text_of,
)
from trainshed.workloads.captioning.collection import (
    Collection,
    Entry,
    LeftOut,
    Split,
    some,
    split_named_in,
)
from trainshed.workloads.captioning.finder import Finder
from trainshed.workloads.captioning.images import Picture, Unusable, is_image

_READABLE = re.compile(r"\.(txt|token|csv|tsv|jsonl?|parquet|xlsx?|ods)(\.(gz|zst|bz2|xz))?$", re.I)
# What lies beside the captions in the downloads of Flickr8k and COCO.
_OTHER = re.compile(
    r"lemma|(expert|crowdflower)annotations|^(instances|person_keypoints|stuff|panoptic|image_info)_"
    r"|^(readme|licen[cs]e)",
    re.I,
)
_LIKELY = re.compile(r"caption|\btoken\b|metadata|^dataset_|^results\b", re.I)
_BESIDE_IMAGES = re.compile(r"annot|text|caption|label", re.I)


def may_be_read(name: str) -> bool:
    """Of the files in a folder."""
    path = Path(name)
    return is_image(path) or bool(_READABLE.search(name) and not _OTHER.search(path.name))


def read_layout(
    path: str,
    images_path: str | None,
    columns: Columns,
    *,
    needs_images: bool = True,
    encoding: str | None = None,
) -> Collection:
    named = existing(path)
    root = root_of(path) if root_of(path).is_dir() else root_of(path).parent
    files = [file for each in named for file in (files_under(each) if each.is_dir() else [each])]
    warnings: list[str] = []
    is_one_file = named == [Path(path)] and named[0].is_file()
    if is_one_file:
        captions = {named[0]: read_captions(named[0], columns, warnings, encoding)}
        files = sorted(root.glob("Flickr*Images.txt"))
    else:
        captions = _search(files, columns, warnings, path, encoding)
    listed = _split_lists([file for file in files if file not in captions], encoding)
    places = existing(images_path) if images_path else [_around(root)]
    images, left_out = _Images(places), LeftOut()
    entries = list(_entries(captions, root, images, listed, left_out, needs_images))
    if not entries:
        raise UserError(
            f"None of the images that {some([file.name for file in captions])} names is under "
            f"{some(list(map(str, places)))}. {' '.join(left_out.warnings)} "
            f"Name their folder with data.images_path=FOLDER. {ONLY_WHAT_IS_NAMED}"
        )
    return Collection(entries, some([file.name for file in captions]), warnings + left_out.warnings)


def existing(path: str) -> list[Path]:
    """The file or folder, or the matches of a glob."""
    given = Path(path).expanduser()
    if path and given.exists():
        return [given]
    if matches := sorted(map(Path, glob.glob(str(given), recursive=True))):  # noqa: PTH207
        return matches
    find_files(path)  # for its message, which names what was probably meant
    raise UserError(f"{path} does not exist.")


def _around(root: Path) -> Path:
    """COCO's annotations/ and Flickr8k_text/ lie beside the folders of images."""
    is_aside = _BESIDE_IMAGES.search(root.name) and not any(map(is_image, files_under(root)))
    return root.absolute().parent if is_aside else root


def _search(
    files: list[Path], columns: Columns, warnings: list[str], path: str, encoding: str | None
) -> dict[Path, list[Row]]:
    """The files that are named like captions; failing those, any table; or a text per image."""
    images = {file.with_suffix(""): file for file in files if is_image(file)}
    beside = [file for file in files if file.suffix == ".txt" and file.with_suffix("") in images]
    others = sorted(set(files) - set(beside))
    tables = [
        file for file in others if _READABLE.search(file.name) and not _OTHER.search(file.name)
    ]
    tables = [file for file in tables if not any(RunDir(up).exists() for up in file.parents)]
    refusals: list[NoCaptions] = []
    for likely in (True, False):
        found = {}
        for file in (file for file in tables if bool(_LIKELY.search(file.name)) == likely):
            try:
                found[file] = read_captions(file, columns, warnings, encoding)
            except NoCaptions as refusal:
                refusals.append(refusal)
                warnings += [f"Skipped: {refusal}"] if likely else []
        if found:
            return found
    if beside:
        texts = {file: text_of(file, encoding) for file in beside}
        return {file: _lines_about(images[file.with_suffix("")], texts[file]) for file in beside}
    if refusals:
        raise refusals[0]
    raise UserError(
        f"{path} holds no captions: no Flickr8k token file, COCO annotations or table. If they lie "
        "apart from the images, use data.path=CAPTIONS data.images_path=FOLDER. Unpack archives."
    )


def _lines_about(image: Path, text: str) -> list[Row]:
    lines = [" ".join(line.split()) for line in text.split("\n")]
    return [Row(image.name, line) for line in [line for line in lines if line] or [""]]


def _split_lists(files: list[Path], encoding: str | None) -> dict[str, Split]:
    """Files such as Flickr_8k.trainImages.txt, with one name a line."""
    lists = {file: split_named_in(file.stem) for file in files if file.suffix == ".txt"}
    return {
        line.strip(): split
        for file, split in lists.items()
        if split and not any(file.with_suffix(each).exists() for each in (".jpg", ".png"))
        for line in text_of(file, encoding).split("\n")
        if line.strip()
    }


class _Images:
    def __init__(self, places: list[Path]) -> None:
        self.places = places
        self._top = Path(os.path.commonpath([place.absolute() for place in places]))

    @cached_property
    def _finder(self) -> Finder:
        """Built only if a name is not simply a path: the folder may be large."""
        files = (file for p in self.places for file in (files_under(p) if p.is_dir() else [p]))
        return Finder(str(file.absolute()) for file in files if is_image(file))

    def find(self, name: str, listed_in: Path, split: Split | None) -> Picture:
        plain = (folder / name for folder in (listed_in.parent, self._top))
        found = next((path for path in plain if os.path.isfile(path)), None)  # noqa: PTH113
        path = Path(os.path.normpath((found or Path(self._finder.find(name, split))).absolute()))
        inside = path.is_relative_to(self._top)
        return Picture.at(path, (path.relative_to(self._top) if inside else path).as_posix())


def _entries(
    captions: dict[Path, list[Row]],
    root: Path,
    images: _Images,
    listed: dict[str, Split],
    left_out: LeftOut,
    needs_images: bool,
) -> Iterator[Entry]:
    entries: dict[str, Entry] = {}
    lists = Finder(listed)
    for file, rows in captions.items():
        is_about_one = file.stem == Path(rows[0].image).stem  # driving_test.txt names no split
        own = split_named_in((file.parent if is_about_one else file).relative_to(root).as_posix())
        for entry in _by_image(rows):
            entry.split = entry.split or _listed_split(entry.name, lists, listed) or own
            try:
                entry.picture = images.find(entry.name, file, entry.split)
            except Unusable as reason:
                if needs_images:
                    left_out.add(entry.name, str(reason))
                    continue
            key = entry.picture.name if entry.picture else entry.name
            entry.split = entry.split or split_named_in(Path(key).parent.name)
            if (first := entries.setdefault(key, entry)) is entry:
                yield entry
            else:  # downloads hold the same captions in several forms
                first.captions += (Counter(entry.captions) - Counter(first.captions)).elements()
                first.split = first.split or entry.split


def _by_image(rows: list[Row]) -> list[Entry]:
    entries: dict[str, Entry] = {}
    for row in rows:
        entries.setdefault(row.image, Entry(row.image, [], row.split)).captions.append(row.caption)
    return list(entries.values())


def _listed_split(name: str, lists: Finder, listed: dict[str, Split]) -> Split | None:
    try:
        return listed[lists.find(name)]
    except Unusable:
        return None
