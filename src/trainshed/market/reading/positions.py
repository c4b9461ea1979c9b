"""The roles of columns that have no names. The values must bear out the order."""

from collections.abc import Mapping
from itertools import permutations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trainshed.errors import UserError
from trainshed.market.reading.bars import PRICES
from trainshed.tables.conventions import Conventions
from trainshed.tables.numbers import parse_numbers
from trainshed.tables.sheet import NoTable, Sheet
from trainshed.tables.times import parse_times, time_kind

Floats = NDArray[np.float64]


def roles_by_position(
    sheet: Sheet, keys: Mapping[str, str], given: Mapping[str, str | None]
) -> dict[str, str]:
    """Besides the time: perhaps a symbol and a clock, then four prices, then perhaps a volume."""
    columns = [cells for cells in sheet.sample[:, :16] if cells.name not in keys.values()]
    after = sheet.sample.columns[sheet.sample.columns.index(keys["time"]) + 1 :]
    found = {}
    numbers: dict[str, Floats] = {}
    for cells in (cells for cells in columns if cells.null_count() < len(cells)):
        if cells.name in after[:1] and time_kind(cells) == "clock":
            found["clock"] = cells.name
        elif (values := _numbers(cells)) is not None:
            numbers |= {cells.name: values} if cells.name in after else {}
        elif not numbers and time_kind(cells) is None:
            found.setdefault("symbol", cells.name)
    if "close" in given:
        return found
    if len(numbers) == 1:
        return found | {"close": next(iter(numbers))}
    first = next(iter(numbers), "")
    digital_clock = len(numbers) > 4 and "clock" not in found and _is_digital(sheet.sample[first])
    if digital_clock and not _prices(numbers):  # 20240102,093000,...
        found["clock"] = first
        del numbers[first]
    return found | _bar(sheet, keys["time"], numbers, given)


def _numbers(cells: pl.Series) -> Floats | None:
    readings = (parse_numbers(cells, Conventions.of(decimal=mark)) for mark in ("point", "comma"))
    best = min(readings, key=pl.Series.null_count)
    return best.to_numpy() if 2 * best.count() > cells.count() else None


def _is_digital(cells: pl.Series) -> bool:
    return cells.str.contains(r"^\d{0,4}([0-5]\d|^\d)$").all()


def _prices(numbers: dict[str, Floats]) -> dict[str, str]:
    """Vendors differ in where high and low stand, but the open always precedes the close."""
    names = list(numbers)[:4]
    if len(names) < 4:
        return {}
    table = np.stack([numbers[name] for name in names])
    table = table[:, np.isfinite(table).all(axis=0)]
    sizes = np.median(np.abs(table), axis=1) if table.size else np.arange(4)
    if sizes.max() > 1.5 * sizes.min():
        return {}

    def fit(pair: tuple[int, ...]) -> float:
        return float(np.mean((table[pair[0]] == table.max(0)) & (table[pair[1]] == table.min(0))))

    high, low = (1, 2) if fit((1, 2)) >= 0.9 else max(permutations(range(4), 2), key=fit)
    opening, close = (i for i in range(4) if i not in (high, low))
    order = (names[i] for i in (opening, high, low, close))
    return dict(zip(PRICES, order, strict=True)) if fit((high, low)) >= 0.6 else {}


def _bar(
    sheet: Sheet, time: str, numbers: dict[str, Floats], given: Mapping[str, str | None]
) -> dict[str, str]:
    found = _prices(numbers)
    if not found or _close_comes_first(sheet.sample[time], numbers, found):
        raise NoTable(
            f"{sheet.label} has no header, and its columns are not time, open, high, low, close. "
            "Add a header, or name them by number: data.columns.close=column_2, and likewise "
            "open, high, low and volume."
        )
    rest = list(numbers)[4:]
    if not rest or "volume" in given:
        return found
    ratio = numbers[rest[0]] / np.where(numbers[found["close"]] == 0, 1, numbers[found["close"]])
    ratio = ratio[np.isfinite(ratio) & (ratio > 0)]
    fractional = (numbers[rest[0]] % 1 > 0).any()
    if len(ratio) > 2 and fractional and np.median(np.abs(np.diff(np.log(ratio)))) < 0.01:
        raise UserError(
            f"{sheet.label} has no header, and {rest[0]} looks like a fifth price. Add "
            f"data.columns.volume={rest[1] if rest[1:] else 'none'}, and also "
            f"data.columns.adj_close={rest[0]} if that is what it is."
        )
    return found | {"volume": rest[0]}


def _close_comes_first(
    time: pl.Series, numbers: dict[str, Floats], found: Mapping[str, str]
) -> bool:
    """A bar opens near the close before it, and far from the open before that."""
    steps = [
        parse_times(time, Conventions.of(dayfirst=order))["wall"].to_physical().diff().sign().sum()
        for order in (True, False)
    ]
    direction = max(map(int, steps), key=abs)
    if len(time) < 20 or not direction:
        return False
    opens, closes = (
        numbers[found[role]][:: 1 if direction > 0 else -1] for role in ("open", "close")
    )
    stated, swapped = np.abs(opens[1:] - closes[:-1]), np.abs(closes[1:] - opens[:-1])
    return bool(np.nansum(swapped) < 0.5 * np.nansum(stated))
