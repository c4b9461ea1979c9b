"""One file of captions: Flickr8k's lines, COCO's or Karpathy's JSON, or any table."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from trainshed.errors import UserError, counted
from trainshed.files.find import find_files
from trainshed.files.limits import check_size
from trainshed.files.parts import Part, open_parts
from trainshed.tables.caption_lists import (
    MAX_LIST_BYTES,
    ListReader,
    ListRow,
    plain_name,
)
from trainshed.tables.delimited import unquoted
from trainshed.tables.formats import is_binary_table
from trainshed.tables.json_tables import BETWEEN_VALUES, json_values
from trainshed.workloads.captioning.images import (
    SUFFIXES,
    CaptionedImage,
    list_names,
    split_named_in,
)

# In order of preference.
_IMAGE_COLUMNS = (
    "filename imagepath filepath imagename imagefile image img imgpath file path photo picture "
    "imageid imgid name id"
)
_CAPTION_COLUMNS = "caption cap sentence comment description text raw alttext"
_JSON = re.compile(BETWEEN_VALUES + r'(\[\s*)?\{\s*"')
_FILE = rf"\.(?:{'|'.join(suffix[1:] for suffix in sorted(SUFFIXES))})(?:\.\d+)?"
_IMAGE_NAME = re.compile(rf"{_FILE}(?:#\d+)?$", re.IGNORECASE)
# Flickr8k's `name.jpg#0<TAB>caption`, and a name and a caption without the number or a header.
_PAIR = re.compile(
    rf"""\s*"?([^\t;|"]*?{_FILE}|[^\s,;|"]+(?=\#\d))(?:\#\d+)?"?(?: *[\t,;|] *| +|$)(.*)""",
    re.IGNORECASE,
)


class NoCaptions(UserError):
    """A file that holds something else."""


class CaptionReader:
    """`image` and `caption` name the columns; unset, they are found by their usual names."""

    def __init__(
        self, image: str | None = None, caption: str | None = None, encoding: str | None = None
    ) -> None:
        self.encoding, self.warnings = encoding, list[str]()
        self._needs_header = bool(image or caption)
        images = [plain_name(image)] if image else _IMAGE_COLUMNS.split()
        numbered = [rf"{name}s?\d*" for name in _CAPTION_COLUMNS.split()]
        captions = [f"{plain_name(caption)}s?"] if caption else numbered
        self._lists = ListReader(_IMAGE_NAME, [f"{n}s?" for n in images], captions, _no_columns)

    def read(self, path: Path) -> list[CaptionedImage]:
        """One entry for each name in the file."""
        entries: dict[str, CaptionedImage] = {}
        for part in open_parts(find_files(str(path))[0], self.encoding):
            if part.name != path.name:
                raise NoCaptions(f"{path} is an archive. Unpack it, and name the folder.")
            for row in self._rows(part):
                if isinstance(row.name, bytes | dict):
                    raise UserError(
                        f"{path} holds the images themselves. Save them as files first."
                    )
                if row.name is None or row.is_header or not (name := str(row.name).strip()):
                    continue
                if (name := re.sub(r"#\d+$", "", name)) not in entries:
                    entries[name] = CaptionedImage(name, [], split_named_in(row.split))
                entries[name].captions += row.captions or [""]
        if not entries:
            raise NoCaptions(f"{path} holds no captions.")
        return list(entries.values())

    def _rows(self, part: Part) -> Iterable[ListRow]:
        if is_binary_table(part):
            rows: Iterable[ListRow] = chain(*self._lists.read_sheets(part))
        elif _JSON.match(text := _text(part)):
            rows = self._lists.read_records(_json_records(text, part.label), part.label)
        elif table := self._lists.read_delimited(text, part.label):
            rows = table
        else:
            return self._rows_without_header(text, part) if text.strip() else []
        return (row._replace(captions=list(map(on_one_line, row.captions))) for row in rows)

    def _rows_without_header(self, text: str, part: Part) -> list[ListRow]:
        rows, others = [], []  # the numbers of the lines that hold no name and caption
        for number, line in enumerate(text.split("\n"), 1):
            if found := _PAIR.fullmatch(line):
                rows.append(ListRow(found[1], [unquoted(found[2].strip())]))
            elif line.strip(' \t,;|"'):
                others.append(number)
        first = re.split("[\t,;|]", text.lstrip().partition("\n")[0].rstrip("\t,;| "))
        header = first if others[:1] == [1] else []
        if self._needs_header or len(others) >= len(rows) or len(header) > 2:
            raise _no_columns(first, part.label)
        if all(re.search(r"\t|^\d+[,;|]", row.captions[0]) for row in rows):
            raise NoCaptions(
                f"{part.label} has more than two columns. Add a header that names them."
            )
        if len(header) == 2:
            self.warnings.append(
                f"{part.name}: took the column {list_names(header[1:])} for the captions."
            )
        if skipped := [str(number) for number in others if number > 1]:
            self.warnings.append(
                f"{part.name}: left out {counted(len(skipped), 'line')} without an image's name "
                f"(line {list_names(skipped)})."
            )
        return rows if any(row.captions[0] for row in rows) else []


def on_one_line(caption: str) -> str:
    return " ".join(caption.split())


def read_lines(path: Path, encoding: str | None) -> list[str]:
    """Those that are not blank, without the spaces around them."""
    text = _text(Part.at(path, path.name, str(path), encoding))
    return list(filter(None, map(str.strip, text.split("\n"))))


def _text(part: Part) -> str:
    check_size(part.packed_size, part.label, MAX_LIST_BYTES)
    if not part.is_text:
        raise NoCaptions(
            f"{part.label} is not text, JSON, Parquet or Excel. Name a file of captions."
        )
    return part.text()


def _no_columns(header: Sequence[str], label: str) -> NoCaptions:
    return NoCaptions(
        f"{label} has no columns of images and captions that are known by name; it starts with: "
        f"{list_names([name.strip() for name in header], 12)}. Name them with data.image=COLUMN "
        "data.caption=COLUMN."
    )


def _json_records(text: str, label: str) -> list[Any]:
    values = json_values(text, label)
    try:
        return _records(values[0] if len(values) == 1 else values)
    except (LookupError, TypeError, AttributeError):
        raise NoCaptions(
            f"{label} holds no captions. Of COCO's annotations, use the captions_*.json files."
        ) from None


def _records(tree: Any) -> list[Any]:
    if isinstance(tree, list):
        return [dict(record.items()) for record in tree]  # which refuses other values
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
