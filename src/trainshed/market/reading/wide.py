"""Tables with a header of two rows: one names the symbols, and the other each symbol's prices."""

from collections import Counter
from collections.abc import Iterable, Mapping

from trainshed.errors import UserError, suggest
from trainshed.market.reading.columns import NAMES, VALUES, advise_prices
from trainshed.tables.conventions import quote_override
from trainshed.tables.header import name_key
from trainshed.tables.selection import find_column
from trainshed.tables.sheet import Sheet

Groups = dict[str | None, dict[str, str]]  # by symbol: column -> the header cell of its role
_KNOWN = frozenset().union(*(tier for role in VALUES for tier in NAMES[role]))


def columns_by_symbol(sheet: Sheet, wanted: Mapping[str, str]) -> Groups:
    """A table with no symbols in its header has one group, None. `wanted` is `data.columns`."""
    columns, levels = sheet.sample.columns, sheet.header or [sheet.sample.columns]
    own = {
        role: name_key(name)
        for role, name in wanted.items()
        if role in VALUES and name != "none" and not find_column(name, columns)
    }
    known = _KNOWN | {*own.values()}
    roles_named = [
        [name_key(cell) for cell in level if name_key(cell) in known] for level in levels
    ]
    main = levels[roles_named.index(max(roles_named, key=lambda n: (len(n), len(set(n)))))]
    labels = dict(zip(columns, main, strict=True))
    if not {"H", "L", "C"} <= set(main):  # C and V are tickers too
        labels = {column: label for column, label in labels.items() if not _is_capital(label)}
    spellings = Counter(map(name_key, labels.values()))
    names = [*NAMES["close"][0], *NAMES["close"][1], *filter(None, [own.get("close")])]
    closes = max(spellings[name] for name in names)
    if len(levels) > 1 and closes:  # "Price" is yfinance's name for the row itself
        labels = {column: label for column, label in labels.items() if name_key(label) != "price"}
    for level in (level for level in levels if level is not main and any(level[1:])):
        if closes > 1 or NAMES["symbol"][0] & set(map(name_key, level)):
            groups: Groups = {}
            symbol = ""
            for column, cell in zip(columns, level, strict=True):
                symbol = cell or symbol  # a merged cell is written once
                if column in labels and name_key(labels[column]) in known:
                    groups.setdefault(symbol, {})[column] = labels[column]
            if groups and all(groups):
                return groups
    return {None: labels}


def _is_capital(label: str) -> bool:
    return len(label) == 1 and label.isupper()


def named_in_each(sheet: Sheet, groups: Groups, wanted: Mapping[str, str]) -> dict[str, str | None]:
    """Role -> header cell. `Last` and `AAA Last` both mean that column of every symbol."""
    labels = {column: label for each in groups.values() for column, label in each.items()}
    cells = list(dict.fromkeys(labels.values()))
    found = {}
    for role, name in wanted.items():
        column = find_column(name, sheet.sample.columns) or ""
        found[role] = labels.get(column) or find_column(name, cells)
        if not found[role] and (name != "none" or role == "close"):
            raise UserError(
                f"{quote_override(f'columns.{role}', name)}: name the header cell that each "
                f"symbol of {sheet.label} has. {suggest(name, cells, most=20)}"
            )
    return found


def advise_on_wide(sheet: Sheet, prices: Mapping[str, str]) -> str | None:
    """Where no close is known. It names header cells, since a column is only one symbol's."""
    rows = [row for row in sheet.header if _repeated(row)]
    if len(rows) < 2:
        return None
    for row in rows:
        cells = {role: row[sheet.sample.columns.index(name)] for role, name in prices.items()}
        if cells and len({*cells.values()}) == len(cells):
            return advise_prices(cells, [])
    rows = [row for row in rows if _KNOWN & {*map(name_key, _repeated(row))}] or rows
    unknown = [cell for row in rows for cell in _repeated(row) if name_key(cell) not in _KNOWN]
    return advise_prices({}, unknown)


def _repeated(row: Iterable[str]) -> list[str]:
    return [cell for cell, count in Counter(row).items() if cell and count > 1]
