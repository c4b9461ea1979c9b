"""What tells a bar's columns apart: vendors' names, times, and the order of nameless prices.

The names are those of the main European and East Asian languages. `roles.py` decides with them.
"""

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import NoReturn

import numpy as np
import polars as pl

from trainshed.errors import UserError, some
from trainshed.market.reading.bars import PRICES
from trainshed.tables.arrays import Floats
from trainshed.tables.cards import quoted
from trainshed.tables.conventions import Conventions, quote_override
from trainshed.tables.header import name_key, name_tiers, name_words
from trainshed.tables.numbers import parse_numbers
from trainshed.tables.sheet import NoTable, Sheet
from trainshed.tables.time_columns import TIME_WORDS, TIMES, clock_parts, date_parts, half_part
from trainshed.tables.times import parse_times, time_kind

VALUES = (*PRICES, "adj_close", "volume")
# For each role, names from the most certain to the least. Within a tier, two hits are a tie.
NAMES = {
    "open": name_tiers(
        "open opening o first firsttrade openprc prcod eröffnung eroeffnung eröffnungskurs erster "
        "ouverture ouv premier apertura abertura otwarcie öppning öppningskurs åpning åbning avaus "
        "открытие откр opnpric 开盘 开盘价 開盤 開盤價 今开 始値 시가",
        "adjopen adjustedopen",
    ),
    "high": name_tiers(
        "high h hi highest hightrade askhi prchd max maximum hoch höchst höchstkurs tageshoch haut "
        "plushaut máximo máxima máx massimo hoog hoogste najwyższy maks högsta högst høy ylin "
        "максимум макс hghpric 最高 最高价 最高價 高 高値 고가",
        "adjhigh adjustedhigh",
    ),
    "low": name_tiers(
        "low l lo lowest lowtrade bidlo prcld min minimum tief tiefst tiefstkurs tagestief bas "
        "plusbas mínimo mínima laag laagste najniższy lägsta lägst lav alin минимум мин "
        "lwpric 最低 最低价 最低價 低 安値 저가",
        "adjlow adjustedlow",
    ),
    "close": name_tiers(
        "close closing c closelast schluss schlusskurs clôture clot fermeture cierre chiusura "
        "fechamento fecho slot slotkoers zamknięcie stängning stängningskurs slutkurs sluttkurs "
        "lukke päätös закрытие clspric 收盘 收盘价 收盤 收盤價 收市 收市價 終値 종가",
        "last lasttrade latest ltp settle settlement zuletzt letzter dernier último ultima laatste "
        "ostatnio senaste siste viimeisin 最新价 最新價 结算价 結算價 現在値 현재가",
        "price prc prccd kurs koers cours precio preço prezzo prix цена 价格 價格 価格 株価 가격",
    ),
    "adj_close": name_tiers(
        "adjclose adjustedclose closeadj closeadjusted adjusted adjschluss adjschlusskurs "
        "bereinigterschluss bereinigterschlusskurs clôtureajustée cierreajustado "
        "chiusuraaggiustata fechamentoajustado aangepasteslotkoers "
        "复权收盘价 复权价 調整後終値 調整済み終値 終値調整値 調整後收盤價 수정종가 수정주가"
    ),
    # MetaTrader's real volume is zero for most symbols, or for most of their history.
    "volume": name_tiers(
        "tickvol tickvolume",
        "volume vol v stücke stück 成交量 交易量 成交股數 出来高 売買高 거래량",
        "volumen volumi volym wolumen volum объем объём totalvolume totalvol realvolume",
        "sharestraded totaltradedquantity tottrdqty quantity qty volumefrom basevolume cshtrd "
        "ttltrdqnty ttltradgvol noofshrs",
    ),
    "symbol": name_tiers(
        "symbol ticker sym tic symbole símbolo tickersymbol тикер permno tckrsymb "
        "股票代码 证券代码 股票代號 證券代號 銘柄コード 종목코드 티커",
        "instrument pair market asset stock security secid code tscode ric isin wkn "
        "sccode 代码 代號 コード 코드",
        "name 名称 股票名称 證券名稱 銘柄名 종목명",
    ),
    "contract": name_tiers(
        "contract contractmonth contractname deliverymonth localsymbol expiry expiration kontrakt"
    ),
}
# Words that make a column something other than this bar's own value.
OTHER = frozenset(
    {"prev", "previous", "next", "change", "chg", "pct", "return", "ret", "diff", "lag", "log"}
    | {"time", "date", "to", "sma", "ema", "ma", "avg", "taker", "quote", "interest", "adj"}
)


_OTHER_TIMES = {"expiry", "expiration", "maturity", "update", "updated", "download"}


def find_time_columns(sheet: Sheet, given: Mapping[str, str | None]) -> dict[str, str]:
    """`time` holds the date, with the time of day unless that is in `clock`.

    Either may instead be spread over columns: `year`, `month`, `day`; `hour`, `minute`, `second`.
    `half` holds AM and PM, where they stand apart.
    """
    found = _date_and_clock(sheet, given)
    clock = found.get("hour") or found.get("clock") or found.get("time")
    return found | (half_part(sheet.sample, clock) if clock else {})


def _date_and_clock(sheet: Sheet, given: Mapping[str, str | None]) -> dict[str, str]:
    date, time = given.get("date"), given.get("time")
    if date and time_kind(sheet.sample[date]) in (None, "clock"):
        _refuse_without_time(sheet, [], date)
    if date and time and date != time:
        return {"time": date, "clock": time}
    named = _named_like_times(sheet)
    kinds = {name: time_kind(sheet.sample[name]) for name in {*named, date, time} if name}
    if time and kinds[time] not in (None, "clock") and not _is_clock(sheet.sample[time]):
        return {"time": time}
    free = [name for name in named if name != time and kinds[name] not in (None, "clock")]
    # A full time beats a date, which needs a clock beside it.
    full = [name for name in free if kinds[name] in ("epoch", "stamp") and _rank(name) < len(TIMES)]
    day = date or next(iter(full or free), None) or _unnamed_time(sheet)
    found = (
        {"time": day}
        if day
        else date_parts(sheet.sample.columns) or _refuse_without_time(sheet, named, time)
    )
    if "time" in given or day in full:
        return found | ({"clock": time} if time else {})
    return found | _clock(sheet, day, named)


def _clock(sheet: Sheet, day: str | None, named: list[str]) -> dict[str, str]:
    dates_only = day is None or time_kind(sheet.sample[day]) in ("date", "serial")
    parts = clock_parts(sheet.sample.columns) if dates_only else {}
    clock = next((name for name in named if name != day and _is_clock(sheet.sample[name])), None)
    minutes = (c for c in sheet.sample if name_key(c.name) == "minute" and time_kind(c) == "clock")
    clock = clock or next((cells.name for cells in minutes), None)
    if clock and not ("minute" in parts and clock == parts["hour"]):
        return {"clock": clock}
    return parts


def _rank(name: str) -> int:
    plain = "".join(word for word in name_words(name) if word not in ("utc", "gmt", "local"))
    return next((i for i, tier in enumerate(TIMES) if plain in tier), len(TIMES))


def _named_like_times(sheet: Sheet) -> list[str]:
    def is_time(name: str) -> bool:
        parts = set(name_words(name))
        return _rank(name) < len(TIMES) or bool(parts & TIME_WORDS and not parts & _OTHER_TIMES)

    return sorted(filter(is_time, sheet.sample.columns), key=_rank)


def _is_clock(cells: pl.Series) -> bool:
    if cells.null_count() == len(cells) or cells.dtype.is_nested():
        return False
    kind = time_kind(cells)
    if kind not in (None, "serial"):
        return kind == "clock"
    if _rank(cells.name) != len(TIMES) - 1:  # bare digits are a clock only under a name like Time
        return False
    text = cells.drop_nulls().head(12).cast(pl.String)
    return text.str.contains(r"^\s*(\d{1,6}(\.0)?|0[.,]\d+|\d\d?\.\d\d(\.\d\d)?)\s*$").all()


def _unnamed_time(sheet: Sheet) -> str | None:
    # pandas stores its index after all other columns.
    for cells in (c for i, c in enumerate(sheet.sample) if i < 12 or c.dtype.is_temporal()):
        kind = time_kind(cells)
        unnamed = not sheet.has_names or cells.name == "column_1"
        if kind in ("date", "stamp") and (unnamed or not _is_number(cells)):
            return cells.name
        early = cells.name in sheet.sample.columns[:2]
        if kind == "epoch" and early and (unnamed or _has_regular_steps(cells)):
            return cells.name
    return None


def _has_regular_steps(cells: pl.Series) -> bool:
    """Large numbers that mostly move by one step are times, whatever their name."""
    steps = cells.cast(pl.Float64, strict=False).diff().drop_nulls()
    return (
        len(steps) > 2 and bool(steps.median()) and 2 * (steps == steps.median()).sum() > len(steps)
    )


def _refuse_without_time(sheet: Sheet, named: list[str], given: str | None) -> NoReturn:
    sample = sheet.sample
    others = [cells.name for cells in sample if cells.name != given and _may_be_dates(cells)]
    fix = "Each row needs its date, written like 2024-01-31 09:30:00."
    if others:
        fix += f" If it is in {some(others)}, add data.columns.{'date' if given else 'time'}=NAME."
    if name := given or next(iter(named), None):
        # With a close, these are surely bars, and a folder must not pass over them.
        has_close = NAMES["close"][0] & set(map(name_key, sample.columns))
        raise (UserError if has_close else NoTable)(
            f"{sheet.label}: the column {name} holds no date that can be read; it starts with "
            f"{quoted(sample[name].drop_nulls().first())}. {fix}"
        )
    raise NoTable(f"{sheet.label} has no column of dates among {some(sample.columns, 12)}. {fix}")


def _may_be_dates(cells: pl.Series) -> bool:
    """Many a volume could be a spreadsheet's date, but volumes are not in order."""
    kind = time_kind(cells)
    if kind in (None, "clock") or (numbers := _numbers(cells)) is None:
        return kind not in (None, "clock")
    steps = np.diff(numbers)
    return bool(min((steps > 0).mean(), (steps < 0).mean()) < 0.1) if len(steps) else False


def _is_number(cells: pl.Series) -> bool:
    """A volume of 20120904 is no date."""
    return cells.cast(pl.String).str.contains(r"^\d+(\.\d*)?$").all()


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
    if digital_clock and not _price_columns(numbers):  # 20240102,093000,...
        found["clock"] = first
        del numbers[first]
    return found | _bar_columns(sheet, keys["time"], numbers, given)


def prices_by_values(sheet: Sheet, time: str, names: Sequence[str]) -> dict[str, str]:
    """Role -> column, if four neighbours among `names` behave as only a bar's prices do."""
    columns = [(n, v) for n in names[:16] if (v := _numbers(sheet.sample[n])) is not None]
    for numbers in (dict(columns[start : start + 4]) for start in range(len(columns) - 3)):
        if found := _price_columns(numbers):
            swapped = found | {"open": found["close"], "close": found["open"]}
            for right, wrong in permutations((found, swapped)):
                if _close_comes_first(sheet.sample[time], numbers, wrong):
                    return right
    return {}


def holds_numbers(cells: pl.Series) -> bool:
    return _numbers(cells) is not None


def _numbers(cells: pl.Series) -> Floats | None:
    readings = (parse_numbers(cells, Conventions.of(decimal=mark)) for mark in ("point", "comma"))
    best = min(readings, key=pl.Series.null_count)
    return best.to_numpy() if 2 * best.count() > cells.count() else None


def _is_digital(cells: pl.Series) -> bool:
    return cells.str.contains(r"^\d{0,4}([0-5]\d|^\d)$").all()


def _price_columns(numbers: dict[str, Floats]) -> dict[str, str]:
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


def _bar_columns(
    sheet: Sheet, time: str, numbers: dict[str, Floats], given: Mapping[str, str | None]
) -> dict[str, str]:
    found = _price_columns(numbers)
    if not found or _close_comes_first(sheet.sample[time], numbers, found):
        raise NoTable(
            f"{sheet.label} has no header, and its columns are not time, open, high, low, close. "
            + advise_prices(prices_by_values(sheet, time, list(numbers)), list(numbers))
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


def advise_prices(found: Mapping[str, str], candidates: Sequence[str]) -> str:
    """It names a column only on evidence: the open in place of the close would go unnoticed."""
    if not found:
        close = quote_override("columns.close", candidates[0] if len(candidates) == 1 else "NAME")
        among = f" (one of {some(candidates, 6)})" if len(candidates) > 1 else ""
        return f"Name the close with {close}{among}, and likewise any open, high, low and volume."
    keys = " ".join(quote_override(f"columns.{role}", name) for role, name in found.items())
    return f"The values show which prices they are. Add {keys} and name any volume likewise."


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
