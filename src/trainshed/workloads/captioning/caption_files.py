"""One file of captions, in any of the forms that they come in."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from trainshed.errors import UserError
from trainshed.tables import prose
from trainshed.tables.files import find_files
from trainshed.tables.formats import open_sheets
from trainshed.tables.limits import MB, check_size
from trainshed.tables.parts import Part, open_parts
from trainshed.workloads.captioning import delimited
from trainshed.workloads.captioning.collection import Split, counted, some, split_named_in

MOST_BYTES = 1024 * MB
# In order of preference, in lower case and without spaces or marks.
_IMAGE = "filename imagepath filepath imagename imagefile image img imgpath file path photo picture"
_IMAGE_NAMES = [*_IMAGE.split(), "imageid", "imgid", "name", "id"]
_CAPTION_NAMES = ["caption", "cap", "sentence", "comment", "description", "text", "raw", "alttext"]
_SPLIT_NAMES = ["split", "set", "subset"]
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')


class NoCaptions(UserError):
    """A file that is something else."""


class Row(NamedTuple):
    image: str
    caption: str
    split: Split | None = None


class _Places(NamedTuple):
    image: int
    captions: list[int]
    split: int | None


@dataclass(frozen=True)
class Columns:
    """The names that the user gave; the others are found by their usual names."""

    image: str | None = None
    caption: str | None = None

    def among(self, header: Sequence[str]) -> _Places | None:
        images = _called(self.image, _IMAGE_NAMES, header)
        captions = _called(self.caption, _CAPTION_NAMES, header, numbered=True)
        split = min(_called(None, _SPLIT_NAMES, header), default=None)
        return _Places(images[0], captions, split) if images and captions else None

    def last_caption(self, header: Sequence[str]) -> int | None:
        return max(places.captions) if (places := self.among(header)) else None


def _called(
    given: str | None, usual: list[str], header: Sequence[str], numbered: bool = False
) -> list[int]:
    plain = list(map(prose.plain_name, header))
    for name in [prose.plain_name(given)] if given else usual:
        pattern = re.escape(name) + (r"s?\d*" if numbered and not given else "s?")
        if found := [place for place, each in enumerate(plain) if re.fullmatch(pattern, each)]:
            return found
    return []


def read_captions(
    path: Path, columns: Columns, warnings: list[str], encoding: str | None = None
) -> list[Row]:
    rows: list[Row] = []
    for part in open_parts(find_files(str(path))[0], encoding):
        if part.name != path.name:
            raise NoCaptions(f"{path} is an archive. Unpack it, and name the folder.")
        if prose.is_binary_table(part):
            rows += _from_sheets(part, columns)
        elif _JSON.match(text := _text(part)):
            rows += _from_json(text, part.label, columns)
        elif text.strip():
            rows += _from_text(text, part, columns, warnings)
    if not rows:
        raise NoCaptions(f"{path} holds no captions.")
    return rows


def text_of(path: Path, encoding: str | None) -> str:
    return _text(Part.at(path, path.name, str(path), encoding))


def _text(part: Part) -> str:
    check_size(part.packed_size, part.label, MOST_BYTES)
    if not part.is_text:
        raise NoCaptions(
            f"{part.label} is not text, JSON, Parquet or Excel. Name a file of captions."
        )
    return prose.as_text(part)


def _from_text(text: str, part: Part, columns: Columns, warnings: list[str]) -> Iterable[Row]:
    if table := prose.with_header(text, part.label, delimited.IMAGE_NAME, columns.last_caption):
        return _from_table(*table, columns, part.label)
    pairs, others = delimited.pairs(text)
    first = re.split("[\t,;|]", text.lstrip().partition("\n")[0].rstrip("\t,;| "))
    header = first if others[:1] == [1] else []
    if columns != Columns() or len(others) >= len(pairs) or len(header) > 2:
        raise _no_columns(first, part.label)
    if all(re.search(r"\t|^\d+[,;|]", caption) for _, caption in pairs):
        raise NoCaptions(f"{part.label} has more than two columns. Add a header that names them.")
    if len(header) == 2:
        warnings.append(f"{part.name}: took the column {some(header[1:])} for the captions.")
    if others := [number for number in others if number > 1]:
        warnings.append(
            f"{part.name}: left out {counted(len(others), 'line')} without an image's name "
            f"(line {some(list(map(str, others)))})."
        )
    rows = [Row(name, caption) for name, caption in pairs]
    return rows if any(row.caption for row in rows) else []


def _from_sheets(part: Part, columns: Columns) -> Iterator[Row]:
    sheets = open_sheets(part)
    for sheet in [s for s in sheets if columns.among(s.sample.columns)] or sheets[:1]:
        header = sheet.sample.columns
        for chunk in sheet.chunks(header):
            rows = chunk.select(header).iter_rows()
            yield from _from_table(header, rows, columns, sheet.label)


def _from_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], columns: Columns, label: str
) -> Iterator[Row]:
    if (places := columns.among(header)) is None:
        raise _no_columns(header, label)
    for row in rows:
        cells = dict(enumerate(row))
        image = cells.get(places.image)
        if isinstance(image, bytes | dict):
            raise UserError(f"{label} holds the images themselves. Save them as files first.")
        if image is None or not str(image).strip() or image == header[places.image]:
            continue
        split = None if places.split is None else split_named_in(str(cells.get(places.split)))
        texts = (text for place in places.captions for text in prose.texts_in(cells.get(place)))
        captions = [" ".join(text.split()) for text in texts]
        name = re.sub(r"#\d+$", "", str(image).strip())
        yield from (Row(name, caption, split) for caption in captions or [""])


def _no_columns(header: Sequence[str], label: str) -> NoCaptions:
    return NoCaptions(
        f"{label} has no columns of images and captions that are known by name; it starts with: "
        f"{some([name.strip() for name in header], 12)}. Name them with data.image=COLUMN "
        "data.caption=COLUMN."
    )


def _from_json(text: str, label: str, columns: Columns) -> Iterator[Row]:
    try:
        values = prose.json_values(text)
        records = _records(values[0] if len(values) == 1 else values)
    except json.JSONDecodeError as error:
        raise UserError(f"{label} is not valid JSON ({error}). Download it again.") from None
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise NoCaptions(
            f"{label} holds no captions. Of COCO's annotations, use the captions_*.json files."
        ) from None
    header = list(dict.fromkeys(key for record in records for key in record))
    rows = ([record.get(key) for key in header] for record in records)
    return _from_table(header, rows, columns, label)


def _records(tree: Any) -> list[dict[str, Any]]:
    if isinstance(tree, list):
        return [dict(record.items()) for record in tree]
    if "annotations" in tree:  # COCO
        files = {str(image["id"]): image["file_name"] for image in tree.get("images", ())}
        pairs = [(str(each["image_id"]), each.get("caption")) for each in tree["annotations"]]
        if not any(caption for _, caption in pairs):
            raise KeyError("caption")
        return [{"image": files.get(id_, id_), "caption": caption} for id_, caption in pairs]
    if "images" in tree:  # Karpathy's splits
        return [
            {
                "image": f"{image.get('filepath', '.')}/{image['filename']}".removeprefix("./"),
                "caption": image["sentences"],
                "split": image.get("split"),
            }
            for image in tree["images"]
        ]
    if not all(isinstance(captions, str | list) for captions in tree.values()):
        raise TypeError("not captions by image name")
    return [{"image": name, "caption": captions} for name, captions in tree.items()]
