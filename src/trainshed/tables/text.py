"""Delimited text as a sheet: its separator and header are detected, and polars parses it."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import polars as pl

from trainshed.errors import UserError
from trainshed.files.find import KINDS
from trainshed.files.limits import LINE_BYTES, MB
from trainshed.files.parts import HEAD_BYTES, Part
from trainshed.files.text import Decoder
from trainshed.tables.delimited import split_rows
from trainshed.tables.header import Header, find_header, is_value
from trainshed.tables.sheet import LINE, SAMPLE_ROWS, NoTable, Sheet, check_columns

_SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "spaces"}
_OVERFLOW = ["__overflow_1__", "__overflow_2__"]

# Fixed-width exports pad a name with NULs. Longer runs are the holes that a crash leaves.
_PADDING = re.compile(rb'(?<!\0)\0{1,255}(?=[,;|\t "\n])')


def open_text(part: Part) -> Sheet:
    if not part.is_text:
        raise NoTable(f"{part.label} is not {KINDS}. Save it as one.")
    lines = _first_lines(part, decoder := Decoder(part.label, part.encoding))
    bare = [line.rstrip(";") for line in lines]
    trailing = _has_trailing_semicolons(lines)
    separator = _separator(lines := bare if trailing else lines, part.label)
    rows = [_split(line, separator, part.label) for line in lines]
    if not any(map(any, rows)):
        raise NoTable(f"{part.label} is empty.")
    check_columns(max(map(len, rows)), part.label)
    header = find_header(rows)
    padded = any(f'{separator} "' in line or f'" {separator}' in line for line in lines)
    layout = {"format": "text", "encoding": decoder.encoding, "separator": _SEPARATORS[separator]}
    layout |= {"header rows": str(len(header.rows)), "title rows": str(header.titles)}
    reader = _Reader(part, separator, header, padded, trailing, layout)
    sample = _frame([row for row in rows[header.start :] if any(row)], header.names)
    return Sheet(
        part.name, part.label, sample, reader.chunks, header.rows, layout, warnings=reader.warnings
    )


def _first_lines(part: Part, decoder: Decoder) -> list[str]:
    lines: list[str] = []
    with closing(part.blocks(HEAD_BYTES)) as blocks:
        for block in islice(_whole_lines(decoder.decode(blocks), part.label), 64):
            lines += block.decode().removesuffix("\n").split("\n", SAMPLE_ROWS)
            if len(lines) >= SAMPLE_ROWS:
                break
    start = "".join(lines[:5]).lstrip()[:200].lower()
    for pattern, kind in (
        (r"<(!doctype|html|\?xml)", "a web page or XML, as a failed download leaves"),
        (r"version https://git-lfs", "a Git LFS pointer (run `git lfs pull`)"),
    ):
        if re.match(pattern, start):
            raise NoTable(f"{part.label} is {kind}, not a table such as CSV or Parquet.")
    # Excel's own hint and comments say nothing of the table's shape.
    return ["" if re.match(r'"?sep=.|```|# ', line) and not _is_commented_header(line) else line
            for line in _unwrapped(lines[:SAMPLE_ROWS])]  # fmt: skip


def _unwrapped(lines: list[str]) -> list[str]:
    """A row with a line break in quotes, as one line. Blank ones keep the lines' numbers."""
    for i, line in enumerate(lines):
        if line.count('"') % 2 and re.search(r'(^|[,;|\t])"[^"]*$', line):
            for j in range(i + 1, min(i + 20, len(lines))):
                line += " " + lines[j]
                if not line.count('"') % 2:
                    lines[i : j + 1] = [line] + [""] * (j - i)
                    break
    return lines


def _is_commented_header(line: str) -> bool:
    return line.startswith("# ") and any(line.count(mark) > 2 for mark in ",;\t")


class _Fit(NamedTuple):
    """How a mark cuts the first lines."""

    regular: bool  # whether most rows get the same width
    width: int
    values: float  # numbers and times in such a row
    headed: bool  # whether a row of names has that width too


def _fit(lines: list[str], separator: str, label: str) -> _Fit | None:
    rows = [_split(line, separator, label) for line in lines]
    late = rows[len(rows) // 2 :]
    width, count = Counter(map(len, late)).most_common(1)[0]
    if width == 1:
        return None
    values = sum(is_value(cell) for row in late if len(row) == width for cell in row[:40]) / count
    names = (row for row in rows[:4] if len(row) == width and not any(map(is_value, row[:40])))
    return _Fit(count >= 0.6 * len(late), min(width, 40), values, values > 1 and any(names))


def _separator(lines: list[str], label: str) -> str:
    """The mark that cuts the most lines alike, and into the most values."""
    filled = [line for line in lines if line.strip()]
    some = filled[:4] + filled[4:][-12:]
    present = [mark for mark in _SEPARATORS if any(mark in line for line in some)]
    if present in ([], [","]):
        return ","
    fits = {mark: fit for mark in present if (fit := _fit(some, mark, label))}

    def score(mark: str) -> tuple[bool, float]:
        # Commas and spaces also stand inside values, so the other marks go first.
        fit = fits[mark]
        return fit.regular, {",": 1, " ": 0.5}.get(mark, 2) + fit.values / fit.width / 4

    best, comma = max(fits, key=score, default=","), fits.get(",")
    if not (comma and comma.regular):
        return best
    # Unless they only stand in some text of each row, as in `red;large`.
    return "," if (comma.headed, comma.values) > (fits[best].headed, fits[best].values) else best


def _has_trailing_semicolons(lines: list[str]) -> bool:
    """A spreadsheet that expects semicolons saves a file of commas with some after each line."""
    filled = [line for line in lines if line.strip("; ")]
    if len(filled) < 2 or not any("," in line for line in filled[:4]):
        return False
    return filled[-1].count(",") > 1 and all(re.fullmatch("[^;]*;+", x) for x in filled[1:])


def _split(line: str, separator: str, label: str) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(None if separator == " " else separator)]
    _, _, cells, fault = next(split_rows([line.strip(" ")], separator, strict=False))
    if fault:
        raise UserError(f"{label} is not valid CSV: {fault}.")
    return [cell.strip() for cell in cells]


def _frame(rows: list[list[str]], names: list[str]) -> pl.DataFrame:
    columns = {
        name: [(row[i] or None) if i < len(row) else None for row in rows]
        for i, name in enumerate(names)
    }
    return pl.DataFrame(columns, schema=dict.fromkeys(names, pl.String))


@dataclass
class _Reader:
    part: Part
    separator: str
    header: Header
    padded: bool  # spaces stand between the separators and the quotes
    trailing: bool  # semicolons end each line of commas
    layout: dict[str, str]
    warnings: list[str] = field(default_factory=list)

    def chunks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        line, skip = 1, self.header.start
        decoder = Decoder(self.part.label, self.part.encoding)
        for block in _whole_lines(decoder.decode(self.part.blocks()), self.part.label):
            if skip:
                *above, block = block.split(b"\n", skip)
                line, skip = line + len(above), skip - len(above)
            if block and not skip and not self._is_cut_short(block, line):
                yield self._checked(self._parse(block, line)).select(LINE, *columns)
            line += block.count(b"\n")
        self.layout["encoding"] = decoder.encoding  # the first rows may be plain ASCII

    def _is_cut_short(self, block: bytes, line: int) -> bool:
        """A download that stops in mid-line leaves a number with digits missing."""
        if b"\n" in block:
            return False
        cells = _split(block.decode(), self.separator, self.part.label)
        short = len(cells) < len(self.header.names) and any(map(is_value, cells))
        if short:
            self.warnings.append(
                f"{self.part.label} ends in the middle of line {line}, which was left out. "
                "The file may be cut short."
            )
        return short

    def _parse(self, block: bytes, line: int) -> pl.DataFrame:
        names, separator = [*self.header.names, *_OVERFLOW], self.separator
        if self.trailing:
            block = re.sub(rb"(?m)(?<!;);+$", b"", block)
        if separator == " " and b'"' not in block:
            block = re.sub(rb"(?m)^ ", b"", re.sub(rb"[ \t]+", b" ", block))
        elif self.padded or separator == " ":
            return self._parse_slowly(block, names, line)
        try:
            # A header of our own fixes the width, whatever the first row is like.
            top = separator.join(map(str, range(len(names)))).encode()
            frame = pl.read_csv(
                top + b"\n" + block,
                separator=separator,
                infer_schema=False,
                truncate_ragged_lines=True,
            )
        except pl.exceptions.PolarsError:
            return self._parse_slowly(block, names, line)
        if len(frame) != block.count(b"\n") + (not block.endswith(b"\n")):
            return self._parse_slowly(block, names, line)  # quotes join lines: by design, or not
        frame.columns = names
        return frame.with_row_index(LINE, line)

    def _parse_slowly(self, block: bytes, names: list[str], first: int) -> pl.DataFrame:
        lines, rows, starts = io.StringIO(block.decode()), [], []
        for line, _, cells, fault in split_rows(
            lines, self.separator, first=first, strict=not self.padded
        ):
            if fault:
                raise UserError(
                    f"{self.part.label}, line {line}: a quote is misplaced or never closed "
                    f"({fault}). Mend that line."
                )
            rows.append(cells)
            starts.append(line)
        widest = max(map(len, rows)) or 1  # columns beyond it are filled in far quicker
        frame = _frame(rows, names[:widest]).with_columns(pl.Series(LINE, starts, pl.UInt32))
        return frame.with_columns(pl.lit(None, pl.String).alias(name) for name in names[widest:])

    def _checked(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Refuse a row with more fields than columns: its values may have shifted."""
        if all(frame[name].null_count() == len(frame) for name in _OVERFLOW):
            return frame
        long = frame.filter(pl.any_horizontal(pl.col(_OVERFLOW).str.contains(r"\S")))
        for *cells, line in long.select(pl.exclude(LINE), LINE).iter_rows():
            if any(is_value(cell.strip()) for cell in cells if cell):
                raise UserError(
                    f"{self.part.label}, line {line} has more fields than the table's "
                    f"{len(self.header.names)} columns. If a value holds the separator "
                    f"({_SEPARATORS[self.separator]}), put it in quotes."
                )
        return frame


def _whole_lines(text: Iterable[str], label: str) -> Iterator[bytes]:
    """Blocks of UTF-8 that end where a row ends, with `\\n` as the only line end."""
    rest = b""
    for block in map(str.encode, text):
        data = rest + block
        held = b"\r" if data.endswith(b"\r") else b""  # its \n may be in the next block
        if b"\r" in data:
            data = data.removesuffix(held).replace(b"\r\r\n", b"\n")
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if b"\0" in data:
            data = _PADDING.sub(b"", data)
        _check_line_lengths(data, label)
        end = _last_row_end(data)
        rest = data[end:] + held
        if end:
            yield data[:end]
    if rest.strip(b"\x1a\x00"):  # DOS ends a file with Ctrl-Z
        yield rest.rstrip(b"\x1a").replace(b"\r", b"\n")


def _last_row_end(data: bytes) -> int:
    """The last line end outside quotes. A stray quote is left for the parser to report."""
    last = end = data.rfind(b"\n") + 1
    inside = b'"' in data and data.count(b'"', 0, end) % 2
    while inside and end and last - end < LINE_BYTES:
        start = data.rfind(b"\n", 0, end - 1) + 1
        inside, end = (inside + data.count(b'"', start, end)) % 2, start
    return last if inside or len(data) - end > LINE_BYTES else end


def _check_line_lengths(data: bytes, label: str) -> None:
    start = 0
    while len(data) - start > LINE_BYTES:
        start = data.rfind(b"\n", start, start + LINE_BYTES + 1) + 1
        if not start:
            raise UserError(
                f"{label} has a line longer than {LINE_BYTES // MB} MB, which is the limit. "
                "A table has one row a line."
            )
