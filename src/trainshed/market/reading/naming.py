"""Name a series after its file, when no column does.

Files that differ only in a date or a part number are pieces of one series.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePosixPath

import polars as pl

from trainshed.files.find import SUFFIX

_MONTH = r"(?:0?[1-9]|1[0-2]|Q[1-4]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_YEAR = r"(?:19|20)\d\d"
_PIECE = re.compile(
    rf"(?<![a-z\d])(?:\d\d[-_.]\d\d[-_.]{_YEAR}|{_MONTH}[-_. ]{_YEAR}"
    rf"|{_YEAR}(?:[-_.]?{_MONTH}(?:[-_.]?[0-3]\d(?:T[\d\-]+)?)?)?)(?![a-z\d])"
    r"|(?<![a-z\d])(?:part|chunk|batch|shard|page)[-_. ]?\d.*|^data[-_]\d+$|^(?:0+\d?|\d\d?)$"
    r"|^[\da-f]{8}-?[\da-f\-]{24,}$| \(\d+\)$| - copy$",
    re.IGNORECASE,
)


def series_names(paths: Sequence[str], frames: Sequence[pl.DataFrame], folder: str) -> list[str]:
    """`folder` names a series whose files have nothing but dates and numbers for names."""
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
        if len({name[part] for name in distinct}) == len(distinct) and all(
            n[part] for n in distinct
        ):
            return [name[part][0] for name in names]
    return ["/".join(name) for name in names]
