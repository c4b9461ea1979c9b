"""JSON and JSON lines as sheets: pandas' orients, and the tables inside an API's answer.

Every cell stays text, as in CSV, so that long ids keep their digits.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import polars as pl

from trainshed.errors import UserError
from trainshed.files import limits
from trainshed.files.find import SUFFIX
from trainshed.files.parts import Part
from trainshed.tables.columnar import levels_of
from trainshed.tables.header import column_names, is_value, name_key
from trainshed.tables.sheet import NoTable, Sheet, check_columns, sheet_of, sheet_of_grid
from trainshed.tables.times import time_kind

_DECODER = json.JSONDecoder(strict=False, parse_float=str, parse_int=str, parse_constant=str)
BETWEEN_VALUES = r"(?:\s++|```\w*+|//[^\n]*+)*+"  # a code fence and a comment are harmless there
_SPACE = re.compile(BETWEEN_VALUES)
_START = re.compile(BETWEEN_VALUES + r'(\{\s*["}]|\[\s*[\[{\]]|\[\s*("[^"]*"|[-\d.e+]+)\s*,)')
_BATCH = 20_000  # records that are Python objects at one time
_NAMES = ("columns", "fields", "column_names")  # beside rows that are lists


class _Table(NamedTuple):
    frame: pl.DataFrame
    named: bool  # whether the frame's columns have their real names
    key: str = ""  # under which it stands
    symbol: str = ""  # stated beside it


def is_json(part: Part) -> bool:
    start = part.head[:4096].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    return bool(_START.match(start.decode("latin-1")))


def open_json(part: Part) -> list[Sheet]:
    try:
        values = _values(part)
        start = list(islice(values, 2))
        is_lines = len(start) > 1 or _is_row(start[0])
        tables = list(_in_list(chain(start, values), "") if is_lines else _tables(start[0], ""))
    except RecursionError:
        raise UserError(f"{part.label} is JSON that is nested too deeply for a table.") from None
    groups: dict[tuple[str, str], list[_Table]] = {}
    for table in tables:  # the pages of one download are one table
        groups.setdefault((table.key, table.symbol), []).append(table)
    sheets = (_sheet(part, pages, alone=len(groups) == 1) for pages in groups.values())
    if found := list(filter(None, sheets)):
        return found
    raise NoTable(
        f"{part.label} is JSON without a table, as a failed download leaves. A table is a list of "
        "records or of rows, or has a list for each column."
    )


def json_values(text: str, label: str) -> list[Any]:
    """One for a JSON file, several for JSON Lines."""
    return list(_decode(text, label, json.JSONDecoder(strict=False)))


def _decode(text: str, label: str, decoder: json.JSONDecoder, above: int = 0) -> Iterator[Any]:
    end = 0
    try:
        while (gap := _SPACE.match(text, end)) and gap.end() < len(text):
            value, end = decoder.raw_decode(text, gap.end())
            yield value
    except (ValueError, RecursionError) as error:
        cause = str(error)
        if isinstance(error, json.JSONDecodeError):
            cause = f"{error.msg}: line {above + error.lineno} column {error.colno}"
        raise UserError(
            f"{label} is not valid JSON: {cause}. Mend it there, or download it again."
        ) from None


def _values(part: Part) -> Iterator[Any]:
    """JSON lines are decoded a block at a time. One value is decoded whole."""
    held, size, above, is_lines = list[str](), 0, 0, None
    for piece in part.decoded():
        if is_lines is None and "\n" in piece.lstrip():
            is_lines = _is_whole(piece.lstrip().partition("\n")[0])
        if is_lines and (end := piece.rfind("\n") + 1):
            text, piece = "".join([*held, piece[:end]]), piece[end:]
            yield from _decode(text, part.label, _DECODER, above)
            held, size, above = [], 0, above + text.count("\n")
        held.append(piece)
        if (size := size + len(piece)) > limits.JSON_BYTES:
            raise UserError(
                f"{part.label} is one JSON value of more than {limits.JSON_BYTES // limits.MB} MB, "
                "which is the limit. Save it as JSON lines, CSV or Parquet."
            )
    yield from _decode("".join(held).rstrip("\x1a\0"), part.label, _DECODER, above)


def _is_whole(line: str) -> bool:
    try:
        _DECODER.decode(line)
    except ValueError:
        return False
    return True


def _is_nested(node: Any) -> bool:
    return isinstance(node, list | dict)


def _is_row(node: Any) -> bool:
    """Whether it has a time of its own. A transaction may hold a list, and is still one row."""
    cells = node.values() if isinstance(node, dict) else node
    texts = [cell for cell in islice(cells, 100) if isinstance(cell, str)]
    has_time = any(time_kind(pl.Series([text])) in ("date", "stamp", "epoch") for text in texts)
    return has_time and not any(_holds_times(cell) for cell in islice(cells, 100))


def _holds_times(node: Any) -> bool:
    """Whether a list of timed rows lies somewhere in it."""
    if isinstance(node, dict):
        return any(map(_holds_times, islice(node.values(), 100)))
    first = node[0] if isinstance(node, list) and node else None
    return _is_nested(first) and (_is_row(first) or _holds_times(first))


def _tables(node: Any, key: str, symbol: str = "") -> Iterator[_Table]:
    if isinstance(node, list):
        yield from _in_list(iter(node), key, symbol)
    elif isinstance(node, dict):
        symbol = _symbol_in(node) or symbol
        makers = (_named_rows, _by_index, _by_column)
        if (frame := next((f for make in makers if (f := make(node)) is not None), None)) is None:
            for name, child in node.items():
                yield from _tables(child, name, symbol)
        else:
            yield _Table(frame, True, key, symbol)


def _symbol_in(node: dict[str, Any]) -> str:
    about = (child for name, child in node.items() if name.lower().startswith("meta"))
    pairs = chain(node.items(), *(each.items() for each in about if isinstance(each, dict)))
    names = ("symbol", "ticker", "instrument", "pair")
    return next((v for k, v in pairs if isinstance(v, str) and name_key(k) in names), "")


def _in_list(items: Iterator[Any], key: str, symbol: str = "") -> Iterator[_Table]:
    items = filter(_is_nested, items)
    if (first := next(items, None)) is None:
        return
    items = chain([first], items)
    if _holds_times(first) or (isinstance(first, dict) and _by_column(first) is not None):
        for item in items:  # one answer after another
            yield from _tables(item, key, symbol)
    else:
        frame = _frame(map(_cells, items))
        yield _Table(frame, isinstance(first, dict), key, symbol)


def _cells(row: Any, prefix: str = "") -> dict[str, Any]:
    """`{"user": {"id": 7}}` has the column `user.id`; `{"mid": {"c": 7}}` has `c`."""
    cells: dict[str, Any] = {}
    for name, cell in row.items() if isinstance(row, dict) else enumerate(row):
        if isinstance(cell, dict):
            cells |= _cells(cell, "" if _are_letters(cell, row) else f"{prefix}{name}.")
        else:
            cells[f"{prefix}{name}"] = cell
    return cells


def _are_letters(inner: dict[str, Any], row: Any) -> bool:
    others = row.values() if isinstance(row, dict) else row
    only = sum(isinstance(each, dict) for each in others) == 1
    return only and all(len(name) == 1 and name not in row for name in inner)


def _frame(records: Iterator[dict[str, Any]]) -> pl.DataFrame:
    frames, names = [], dict[str, None]()
    while batch := list(islice(records, _BATCH)):
        names |= dict.fromkeys(chain.from_iterable(batch))
        check_columns(len(names), "A table in the JSON")
        frames.append(_texts({name: [each.get(name) for each in batch] for name in names}))
    return pl.concat(frames, how="diagonal") if frames else pl.DataFrame()


def _texts(columns: dict[str, list[Any]]) -> pl.DataFrame:
    def texts(cells: list[Any]) -> pl.Series:
        plain = [x if x is None or type(x) is str else json.dumps(x) for x in cells]
        return pl.Series(plain, dtype=pl.String)

    return pl.DataFrame({name: texts(cells) for name, cells in columns.items()})


def _named_rows(node: dict[str, Any]) -> pl.DataFrame | None:
    """Rows as lists, beside the names of their columns: pandas' `split`, and many APIs."""
    names = next((node[key] for key in _NAMES if isinstance(node.get(key), list)), None)
    rows = next((node[key] for key in ("data", "items") if isinstance(node.get(key), list)), None)
    if isinstance(node.get("schema"), dict) and rows:  # pandas' `table`
        return _frame(map(_cells, filter(_is_nested, rows)))
    if not (names and rows and all(isinstance(row, list) for row in rows)):
        return None
    names = [str(tuple(name)) if isinstance(name, list) else str(name) for name in names]
    frame = _frame(dict(zip(names, row, strict=False)) for row in rows)
    index = node.get("index")
    return _with_index(frame, index) if isinstance(index, list) else frame


def _by_index(node: dict[str, Any]) -> pl.DataFrame | None:
    """An object of objects, either of which is keyed by the rows' times or numbers."""
    inner = list(node.values())
    if not inner or not all(isinstance(each, dict) and each for each in inner):
        return None
    if any(_is_nested(cell) for each in inner[:100] for cell in each.values()):
        return None
    index = list(dict.fromkeys(chain.from_iterable(inner)))
    if all(map(is_value, node)) and not all(map(is_value, index)):
        return _with_index(_frame(iter(inner)), list(node))
    if not all(map(is_value, index[:100])):
        return None
    check_columns(len(node), "A table in the JSON")
    return _with_index(_texts({k: [v.get(i) for i in index] for k, v in node.items()}), index)


def _with_index(frame: pl.DataFrame, index: list[Any]) -> pl.DataFrame:
    cells = _texts({"index": index}).to_series()
    is_time = time_kind(cells) in ("date", "stamp", "epoch")
    name = "timestamp" if is_time else "index"
    numbered = not is_time and cells.str.contains(r"^\d+$").all()
    if numbered or name in frame.columns or len(cells) != len(frame):
        return frame
    return frame.insert_column(0, cells.alias(name))


def _by_column(node: dict[str, Any]) -> pl.DataFrame | None:
    """Lists of one length, side by side. Yahoo's lie at several depths."""
    if not any(map(_is_column, node.values())):
        return None
    lists = dict(_columns_in(node))
    size = max(map(len, lists.values()))
    columns = {name: cells for name, cells in lists.items() if len(cells) == size}
    if len(columns) < 2 or _holds_times(node) or (_is_row(node) and size < 10):
        return None
    return _texts(columns)


def _is_column(node: Any) -> bool:
    return isinstance(node, list) and bool(node) and not _is_nested(node[0])


def _columns_in(node: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    for name, child in node.items():
        inner = child[0] if isinstance(child, list) and len(child) == 1 else child
        if _is_column(child):
            yield name, child
        elif isinstance(inner, dict) and name != "meta":
            yield from _columns_in(inner)


def _sheet(part: Part, pages: list[_Table], *, alone: bool) -> Sheet | None:
    _, named, key, symbol = pages[0]
    frame = pl.concat((page.frame for page in pages), how="diagonal")
    symbol = symbol or (key if re.fullmatch(r"[A-Z\d][A-Z\d.\-/:_]*", key) else "")
    tab = None if alone else symbol or key
    label = part.label if alone else f"{part.label}, {tab}"
    name = part.name if alone else f"{SUFFIX.sub('', part.name)}/{key}"
    if symbol:
        name = str(PurePosixPath(part.name).parent / symbol.replace("/", "-"))
    if frame.is_empty():
        return None
    if not (named or symbol or alone) and frame.width == 2:  # `prices` beside `total_volumes`
        frame, named = pl.DataFrame({"time": frame[:, 0], key: frame[:, 1]}), True
    if not named:
        sheet = sheet_of_grid(frame, name, label, "JSON")
        return sheet and replace(sheet, tab=tab)
    header = levels_of(frame.columns)
    frame.columns = column_names(header)
    return replace(sheet_of(frame, name, label, header, {"format": "JSON"}), tab=tab)
