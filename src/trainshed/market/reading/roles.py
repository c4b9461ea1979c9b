"""Decide which column plays which role in a bar."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import polars as pl

from trainshed.errors import UserError, some, suggest
from trainshed.market.reading.bars import PRICES
from trainshed.market.reading.columns import (
    NAMES,
    OTHER,
    VALUES,
    advise_prices,
    find_time_columns,
    holds_numbers,
    prices_by_values,
    roles_by_position,
)
from trainshed.market.reading.wide import advise_on_wide, columns_by_symbol, named_in_each
from trainshed.tables.conventions import quote_override
from trainshed.tables.header import is_value, name_key, name_words
from trainshed.tables.selection import find_column
from trainshed.tables.sheet import NoTable, Sheet
from trainshed.tables.time_columns import half_part

_NO_PRICES = "To forecast something other than prices, train with data=table."
_ALL = "all"  # data.columns.close=all: each column is a symbol's closes


@dataclass(frozen=True)
class BarRoles:
    """Role -> column. A wide table has value columns for each symbol; any other, for None."""

    keys: dict[str, str]  # those of the time, and perhaps symbol and contract
    values: dict[str | None, dict[str, str]]
    warnings: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        named = (name for roles in (self.keys, *self.values.values()) for name in roles.values())
        return list(dict.fromkeys(named))


def find_roles(sheet: Sheet, wanted: Mapping[str, str]) -> BarRoles:
    if sheet.sample.is_empty():
        raise NoTable(f"{sheet.label} has a header but no rows.")
    if wanted.get("close") == _ALL and _ALL not in sheet.sample.columns:
        return _closes_side_by_side(sheet, wanted)
    groups = columns_by_symbol(sheet, wanted)
    in_each = {role: wanted[role] for role in VALUES if role in wanted and len(groups) > 1}
    cells = named_in_each(sheet, groups, in_each)
    given = {role: _column(sheet, role, name) for role, name in wanted.items() if role not in cells}
    keys = find_time_columns(sheet, given)
    if not sheet.has_names:
        found = roles_by_position(sheet, keys, given) | given
        if (clock := found.get("clock")) and (half := half_part(sheet.sample, clock)):
            keys |= half  # or else it would pass for the symbol
            found = roles_by_position(sheet, keys, given) | given
        keys |= {
            role: name for role in ("symbol", "clock", "contract") if (name := found.get(role))
        }
        return BarRoles(keys, {None: {role: name for role in VALUES if (name := found.get(role))}})
    values = {
        symbol: _value_columns(sheet, labels, given | _labelled(labels, cells), keys)
        for symbol, labels in groups.items()
    }
    roles = BarRoles(keys | _naming_columns(sheet, given), values)
    _refuse_fractions(sheet, next(iter(values.values()))["close"])
    return replace(roles, warnings=tuple(_warn_of_missing_prices(sheet, roles, wanted)))


def _closes_side_by_side(sheet: Sheet, wanted: Mapping[str, str]) -> BarRoles:
    given = {
        role: _column(sheet, role, wanted[role]) for role in ("date", "time") if role in wanted
    }
    keys = find_time_columns(sheet, given)
    names = [n for n in sheet.sample.columns if n not in keys.values() and not _is_unnamed(n)]
    if not names:
        raise NoTable(f"{sheet.label} has no named column beside its times.")
    return BarRoles(keys, {name: {"close": name} for name in names})


def _is_unnamed(column: str) -> bool:
    return bool(re.fullmatch(r"column_\d+|Unnamed: \d+|__index_level_\d+_+", column))


def _refuse_fractions(sheet: Sheet, close: str) -> None:
    """A bond at 112'165 would pass for a Swiss 112165."""
    cells = sheet.sample[close].drop_nulls()
    fraction = r"^\s*\d{2,3}['\-]([0-2]\d|3[01])[\d+]?\s*$"
    if cells.dtype == pl.String and len(cells) and cells.str.contains(fraction).all():
        raise UserError(
            f"{sheet.label}: prices such as {cells[0]} seem to be in 32nds. "
            "Export them as decimals."
        )


def _warn_of_missing_prices(
    sheet: Sheet, roles: BarRoles, wanted: Mapping[str, str]
) -> Iterator[str]:
    found = next(iter(roles.values.values()))
    absent = [role for role in PRICES if role not in found and role not in wanted]
    unused = [name for name in sheet.sample.columns if name not in roles.columns]
    if absent and len(unused) >= len(absent):
        yield (
            f"No column was recognised as the {', '.join(absent)}, so the other prices stand in. "
            f"If they are among {some(unused, 6)}, add data.columns.{absent[0]}=NAME and so on."
        )


def _column(sheet: Sheet, role: str, name: str) -> str | None:
    columns = sheet.sample.columns
    if found := find_column(name, columns):
        return found
    if name == "none" and role != "close":
        return None
    raise NoTable(
        f"{quote_override(f'columns.{role}', name)}: {sheet.label} has no such column. "
        f"{suggest(name, columns, most=20)}"
    )


def _labelled(labels: dict[str, str], cells: Mapping[str, str | None]) -> dict[str, str | None]:
    columns = {label: column for column, label in labels.items()}
    return {role: cell and columns.get(cell) for role, cell in cells.items()}


def _naming_columns(sheet: Sheet, given: Mapping[str, str | None]) -> dict[str, str]:
    found = {}
    for role in ("symbol", "contract"):
        named = (c for tier in NAMES[role] for c in sheet.sample.columns if name_key(c) in tier)
        hits = (
            c for c in named if name_key(c) in NAMES[role][0] or not _is_amount(sheet.sample[c])
        )
        if name := given.get(role, next((c for c in hits if c not in given.values()), None)):
            found[role] = name
    if "symbol" not in found and "symbol" not in given:
        unnamed = (name for name in sheet.sample.columns if _is_unnamed(name))
        if name := next((c for c in unnamed if _holds_names(sheet.sample[c])), None):
            found["symbol"] = name
    return found


def _holds_names(cells: pl.Series) -> bool:
    """What `pd.concat({"AAPL": ..., "MSFT": ...})` leaves in an index without a name."""
    if cells.dtype != pl.String or cells.has_nulls():
        return False
    return cells.n_unique() < len(cells) and not any(map(is_value, cells.unique()))


def _is_amount(cells: pl.Series) -> bool:
    """A column called `market` may hold the market's name, or its value."""
    if cells.dtype.is_nested():
        return True
    numbers = cells.cast(pl.String).str.contains(r"^\W*\d[\d.,e+ ]*$")
    unlike_codes = cells.cast(pl.String).str.contains(r"[.,]|\d{9}").any()
    return numbers.all() and unlike_codes and cells.n_unique() > len(cells) / 2


def _value_columns(
    sheet: Sheet, labels: dict[str, str], given: Mapping[str, str | None], keys: dict[str, str]
) -> dict[str, str]:
    labels = {column: label for column, label in labels.items() if column not in keys.values()}
    close = given.get("close") or _close(sheet, labels, keys)
    found = {"close": close} | _siblings(labels, close)
    for role in ("open", "high", "low", "adj_close"):
        if role not in given and role not in found and (hits := _columns_named_as(labels, role)):
            found[role] = _require_one(sheet, role, hits)
    if "volume" not in found and (volume := _volume(sheet, labels)):
        found["volume"] = volume
    if found.get("adj_close") == close:
        del found["adj_close"]
    chosen = {role: given.get(role, found.get(role)) for role in VALUES} | {"close": close}
    return {role: name for role, name in chosen.items() if name}


def _columns_named_as(labels: dict[str, str], role: str) -> list[str]:
    tiers = ([c for c, label in labels.items() if name_key(label) in tier] for tier in NAMES[role])
    return next(filter(None, tiers), [])


def _close(sheet: Sheet, labels: dict[str, str], keys: dict[str, str]) -> str:
    certain = NAMES["close"][0] - {"c"}
    parts = {column: set(name_words(label)) for column, label in labels.items()}
    affixed = [c for c, part in parts.items() if part & certain and not part & OTHER]
    hits = _columns_named_as(labels, "close") or affixed or _columns_named_as(labels, "adj_close")
    if not hits:
        raise NoTable(
            f"{sheet.label} has no column of closing prices among {some(sheet.sample.columns, 12)}."
            f" {_advise_close(sheet, labels, keys)}"
        )
    return _require_one(sheet, "close", hits)


def _advise_close(sheet: Sheet, labels: dict[str, str], keys: dict[str, str]) -> str:
    names = [name for name in sheet.sample.columns if name not in keys.values()]
    found = prices_by_values(sheet, keys["time"], names) if "time" in keys else {}
    if wide := advise_on_wide(sheet, found):
        return f"{wide} {_NO_PRICES}"
    if found:
        return advise_prices(found, names)
    others = {column for role in VALUES for column in _columns_named_as(labels, role)}
    candidates = [n for n in names[:40] if n not in others and holds_numbers(sheet.sample[n])]
    advice = [advise_prices({}, candidates)] if candidates else []
    if len(candidates) > 1 and not others:
        advice += [f"If each column holds the closes of a symbol, add data.columns.close={_ALL}."]
    return " ".join([*advice, _NO_PRICES])


def _require_one(sheet: Sheet, role: str, hits: list[str]) -> str:
    if len(hits) > 1:
        choices = " or ".join(quote_override(f"columns.{role}", name) for name in hits[:3])
        raise UserError(
            f"{sheet.label}: several columns could be the {role}: {some(hits)}. Add {choices}."
        )
    return hits[0]


def _siblings(labels: dict[str, str], close: str) -> dict[str, str]:
    """`bid_close` goes with `bid_open`, and `SPY.Close` with `SPY.Volume`."""
    affix = [w for w in name_words(labels.get(close, "")) if w not in NAMES["close"][0] | {"price"}]
    if not affix or len(affix) == len(name_words(labels[close])):
        return {}
    rests = {
        column: name_key(" ".join(word for word in name_words(label) if word not in affix))
        for column, label in labels.items()
        if set(affix) < set(name_words(label))
    }
    return {
        role: hits[0]
        for role in VALUES
        if role != "close" and (hits := _columns_named_as(rests, role))
    }


def _volume(sheet: Sheet, labels: dict[str, str]) -> str | None:
    hits = [c for tier in NAMES["volume"] for c, label in labels.items() if name_key(label) in tier]
    parts = {column: set(name_words(label)) for column, label in labels.items()}
    words = {"volume", "volumen", *name_words("成交量 成交股數 出来高 売買高 거래량")}
    hits = hits or [c for c, part in parts.items() if part & words and not part & OTHER]
    used = (c for c in hits if sheet.sample[c].cast(pl.String).str.contains("[1-9]").any())
    return next(used, hits[0] if hits else None)
