"""Gather the rows of every file, or of a frame in memory, and name each series."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path, PurePosixPath

import polars as pl

from trainshed.errors import UserError, counted
from trainshed.files.find import SUFFIX, redact
from trainshed.files.parts import Part
from trainshed.market.reading import databento
from trainshed.market.reading.bars import Layout, ReadNotes, with_sorted_symbols
from trainshed.market.reading.cleaning import refuse_mixed_intervals
from trainshed.market.reading.options import ReadOptions
from trainshed.market.reading.rows import BarScan
from trainshed.tables.formats import open_sheets
from trainshed.tables.frames import UNNAMED
from trainshed.tables.header import column_names, name_key
from trainshed.tables.scan import scan_sheets
from trainshed.tables.sheet import Sheet
from trainshed.tables.time_columns import TIME_WORDS

_OPTIONAL = {"contract": pl.Categorical(), "volume": pl.Float64()}

_MONTH = r"(?:0?[1-9]|1[0-2]|Q[1-4]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_YEAR = r"(?:19|20)\d\d"
_PIECE = re.compile(
    rf"(?<![a-z\d])(?:\d\d[-_.]\d\d[-_.]{_YEAR}|{_MONTH}[-_. ]{_YEAR}"
    rf"|{_YEAR}(?:[-_.]?{_MONTH}(?:[-_.]?[0-3]\d(?:T[\d\-]+)?)?)?)(?![a-z\d])"
    r"|(?<![a-z\d])(?:part|chunk|batch|shard|page)[-_. ]?\d.*|^data[-_]\d+$|^(?:0+\d?|\d\d?)$"
    r"|^[\da-f]{8}-?[\da-f\-]{24,}$| \(\d+\)$| - copy$",
    re.IGNORECASE,
)


def gather_rows(
    data: object, options: ReadOptions, extra: Sequence[str], notes: ReadNotes
) -> tuple[pl.DataFrame, bool]:
    """The rows of a path or a frame, and whether all of them are Databento's."""
    scans, skipped = scan_sheets(data, options, _open, lambda sheet: BarScan(sheet, options, extra))
    if not scans:
        others = len(skipped) - 1
        more = f" No bars in {counted(others, 'other table')} either." if others else ""
        raise UserError(f"{skipped[0]}{more}")
    for reason in skipped[:5]:
        notes.warn(f"Skipped: {reason}")
    if len(skipped) > 5:
        notes.warn(f"Skipped {counted(len(skipped) - 5, 'more file')} without bars.")
    frames, sheets = [scan.finish(notes) for scan in scans], [scan.sheet for scan in scans]
    notes.layouts = _layouts(scans)
    _add_symbols(frames, [sheet.name for sheet in sheets], _folder_name(data), notes)
    refuse_mixed_intervals(frames, [sheet.label for sheet in sheets])
    frame = pl.concat(frames, how="diagonal")
    absent = {name: kind for name, kind in _OPTIONAL.items() if name not in frame}
    frame = frame.with_columns(pl.lit(None, kind).alias(name) for name, kind in absent.items())
    return with_sorted_symbols(frame), all(map(databento.is_databento, sheets))


def _open(part: Part) -> list[Sheet]:
    sheets = [databento.open_dbn(part)] if databento.is_dbn(part) else open_sheets(part)
    for sheet in sheets if part.compression else ():
        sheet.layout["compression"] = str(part.compression)
    return [block for sheet in sheets for block in _split_blocks(sheet)]


def _split_blocks(sheet: Sheet) -> list[Sheet]:
    """Tables may stand side by side, each with its own dates, as Bloomberg's do.

    A new one starts wherever a header row repeats itself, from its date on.
    """
    for level in sheet.header:
        first = next((cell for cell in level if name_key(cell) in TIME_WORDS), None)
        edges = [i for i, cell in enumerate(level) if cell == first]
        spans = [slice(*ends) for ends in pairwise([*edges, len(level)])]
        if len(spans) > 1 and len({tuple(filter(None, level[span])) for span in spans}) == 1:
            return [_block(sheet, level, span) for span in spans]
    return [sheet]


def _block(sheet: Sheet, level: list[str], span: slice) -> Sheet:
    titles = (cell for other in sheet.header if other is not level for cell in other[span])
    title = next(filter(None, titles), f"column_{span.start + 1}")
    stored = dict(zip(column_names([level[span]]), sheet.sample.columns[span], strict=True))

    def chunks(columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        for chunk in sheet.chunks([stored[name] for name in columns]):
            yield chunk.rename({stored[name]: name for name in columns})

    return replace(
        sheet,
        name=f"{SUFFIX.sub('', sheet.name)}/{title.replace('/', '-')}",
        label=f"{sheet.label}, {title}",
        sample=pl.DataFrame({name: sheet.sample[old] for name, old in stored.items()}),
        chunks=chunks,
        header=[level[span]],
    )


def _layouts(scans: list[BarScan]) -> list[Layout]:
    layouts: dict[str, Layout] = {}
    for scan in scans:
        facts = scan.sheet.layout | scan.conventions.described()
        columns = scan.roles.keys | next(iter(scan.roles.values.values()))
        new = Layout(scan.sheet.label, facts, columns, files=0)
        layout = layouts.get(kind := repr((facts, columns)), new)
        layouts[kind] = replace(layout, files=layout.files + 1)
    return list(layouts.values())


def _add_symbols(
    frames: list[pl.DataFrame], paths: list[str], folder: str, notes: ReadNotes
) -> None:
    nameless = [i for i, f in enumerate(frames) if "symbol" not in f or not f["symbol"].count()]
    if nameless:
        names = _series_names([paths[i] for i in nameless], [frames[i] for i in nameless], folder)
        for index, name in zip(nameless, names, strict=True):
            frames[index] = frames[index].with_columns(symbol=pl.lit(name, pl.Categorical))
    for index, frame in enumerate(frames):
        if frame["symbol"].has_nulls():
            _refuse_symbols_written_once(frame["symbol"], paths[index])
            frames[index] = notes.drop(frame, frame["symbol"].is_null(), "no_symbol")
            notes.warn(
                f"Rows without a symbol were dropped from {paths[index]}. If its symbol column is "
                "something else, add data.columns.symbol=none."
            )


def _refuse_symbols_written_once(symbols: pl.Series, path: str) -> None:
    """So a pivot table writes them, and merged cells read so from all but an .xlsx file."""
    if symbols[0] is not None and symbols.count() <= symbols.null_count():
        raise UserError(
            f"{path} has a symbol in only {symbols.count():,} of {len(symbols):,} rows. If it is "
            "the column of something else, add data.columns.symbol=none. If a symbol stands for "
            "the rows below it, write it in each; merged cells are read only from .xlsx files."
        )


def _folder_name(data: object) -> str:
    if not isinstance(data, str | os.PathLike):
        return UNNAMED
    path = os.fspath(data)
    parts = redact(path).split("/") if "://" in path else Path(path).absolute().resolve().parts
    plain = [part for part in parts if part and not set(part) & set("*?[")]
    return SUFFIX.sub("", plain[-1].rpartition("=")[2])


def _series_names(paths: Sequence[str], frames: Sequence[pl.DataFrame], folder: str) -> list[str]:
    """After their files. Those that differ only in a date or a part number are one series.

    `folder` names a series whose files have nothing but dates and numbers for names.
    """
    whole = [_components(path) for path in paths]
    if len(paths) == 1:
        telling = [part for part in whole[0] if _without_pieces((part,))]
        return [telling[-1] if telling else folder]
    groups = defaultdict(list)
    for index, components in enumerate(whole):
        groups[_without_pieces(components)].append(index)
    chosen = list(whole)
    for stem, members in groups.items():
        if len(members) > 1 and _are_one_series([frames[i] for i in members]):
            for index in members:
                chosen[index] = stem or (folder,)
        elif len(members) == 1 and stem and not _without_pieces(whole[members[0]][-1:]):
            chosen[members[0]] = stem
    return _shortest(chosen)


def _components(path: str) -> tuple[str, ...]:
    *folders, name = PurePosixPath(path).parts
    return (*(folder.rpartition("=")[2] for folder in folders), SUFFIX.sub("", name) or name)


def _without_pieces(components: tuple[str, ...]) -> tuple[str, ...]:
    stems = (re.sub(r"([-_. ])[-_. ]+", r"\1", _PIECE.sub("", part)) for part in components)
    return tuple(stem.strip("-_. ") for stem in stems if stem.strip("-_. "))


def _are_one_series(frames: list[pl.DataFrame]) -> bool:
    """2018.HK and 2020.HK look like two years, but they disagree about the same days."""
    spans = sorted((f["wall"].min(), f["wall"].max()) for f in frames if len(f))
    if all(earlier[1] < later[0] for earlier, later in pairwise(spans)):  # type: ignore[operator]
        return True
    rows = pl.concat(frame.select("wall", "close").unique("wall") for frame in frames)
    disputes = rows.n_unique() - rows["wall"].n_unique()
    return disputes <= max(1, 0.1 * min(map(len, frames))) * (len(frames) - 1)


def _shortest(names: list[tuple[str, ...]]) -> list[str]:
    """The file's name if that tells the series apart, or else its folder's, or else both."""
    distinct = set(names)
    for part in (slice(-1, None), slice(-2, -1), slice(0, 1)):
        short = {name[part] for name in distinct}
        if len(short) == len(distinct) and all(short):
            return [name[part][0] for name in names]
    return ["/".join(name) for name in names]
