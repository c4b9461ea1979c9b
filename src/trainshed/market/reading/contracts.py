"""What a symbol is: a futures contract, a spread or an option, or anything else."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import date

import polars as pl

from trainshed.errors import UserError, counted, some, suggest
from trainshed.market.reading.bars import ReadNotes, symbols_of, with_sorted_symbols
from trainshed.market.reading.sessions import describe_interval, intervals

_MONTHS = "FGHJKMNQUVXZ"
_LEG = rf"[A-Z0-9]{{1,5}}?[{_MONTHS}]\d{{1,4}}"
_OUTRIGHTS = [
    re.compile(pattern)
    for pattern in (
        # ESH4, ESH24, /ESH2024, CME_MINI:ESH2024, 6EH4.XCME
        rf"(?:\w+:|F\.US\.|[/@])?(?P<root>[A-Z0-9]{{1,5}}?)(?P<code>[{_MONTHS}])"
        r"(?P<year>\d\d?|(?:19|20)\d\d)(?:[._ ,\-].*)?",
        # ES_H24 and C H4 Comdty. ES_H4 is a file of four-hour bars
        rf"(?P<root>[A-Z0-9]{{1,5}})[_ ](?P<code>[{_MONTHS}])"
        r"(?P<year>\d\d|\d(?= Comdty))(?:[._ ].*)?",
        rf"(?P<root>[A-Z0-9]{{1,5}})-(?P<year>(?:19|20)\d\d)(?P<code>[{_MONTHS}])",  # ES-2024H
        rf"(?P<root>[A-Z0-9]+) +FM(?P<code>[{_MONTHS}])00(?P<year>\d\d)!",  # ICE
        r"(?P<root>[A-Z0-9]+) (?P<month>0[1-9]|1[0-2])-(?P<year>\d\d)(?:\..*)?",  # ES 03-24
        r"(?P<root>.+?)(?: SI)? (?P<year>(?:19|20)\d\d)-?(?P<month>0[1-9]|1[0-2])"
        r"(?:-?\d\d)?(?: [PC]S)?",  # ES 202403, FESX SI 20240315 PS
    )
]
_TIMEFRAME = re.compile(r"(M(1|5|15|30)|H[14])$")
_COMBINATION = re.compile(
    rf"{_LEG} ?[-/+] ?{_LEG}\b"  # NQH4-NQM4
    r"|[A-Z0-9]{1,3}:[A-Z0-9]{2}[ :].*\d"  # CL:BF F4-G4-H4, UD:1V: VT 123
    rf"|[A-Z0-9]+ +F[MQSY][{_MONTHS}]\d{{4}}[-.]"  # BRN FMZ0024-BRN FMF0025
    rf"|{_LEG} [CP]\d"  # an option: ESH4 C5000
)


@dataclass(frozen=True)
class Contract:
    root: str
    month: int
    year: str  # as written: 4, 24 or 2024

    def expiry(self, day: date) -> int:
        """Months since year 0. Names repeat each decade, so it depends on when it trades."""
        # Some contracts, such as those on interest rates, trade for months past their own.
        earliest = (day.year * 12 + day.month - 7) // 12
        cycle = 10 ** len(self.year)
        year = int(self.year) if cycle > 100 else earliest + (int(self.year) - earliest) % cycle
        return year * 12 + self.month - 1


def is_combination(symbol: str) -> bool:
    return _COMBINATION.match(symbol) is not None


def parse_contract(symbol: str) -> Contract | None:
    match = next(filter(None, (pattern.fullmatch(symbol) for pattern in _OUTRIGHTS)), None)
    if not match or is_combination(symbol):
        return None
    fields = match.groupdict()
    month = _MONTHS.index(fields["code"]) + 1 if "code" in fields else int(fields["month"])
    return Contract(fields["root"], month, fields["year"])


def find_contracts(frame: pl.DataFrame, *, certain: bool) -> dict[str, Contract]:
    """The symbols that are contracts. Shares can have such names too (CMIG4), but never expire."""
    named = {s: contract for s in symbols_of(frame) if (contract := parse_contract(s))}
    if certain or not named:
        return named
    months = frame.lazy().select("symbol", pl.col("time").dt.date().dt.truncate("1mo")).unique()
    shares = set()
    for symbol, day in months.collect().iter_rows():
        if (
            symbol in named
            and not -4 <= named[symbol].expiry(day) - day.year * 12 - day.month <= 96
        ):
            shares.add(symbol)
    shares |= _timeframes(frame, named)
    families = defaultdict(list)
    for contract in named.values():
        families[contract.root].append(contract)
    classes = {root for root, family in families.items() if _are_share_classes(family)}
    return {s: c for s, c in named.items() if s not in shares and c.root not in classes}


def _timeframes(frame: pl.DataFrame, named: dict[str, Contract]) -> set[str]:
    """GOLDM5 and GOLDH4 are no contracts if they hold bars of five minutes and four hours."""
    steps = intervals(frame) if all(map(_TIMEFRAME.search, named)) and len(named) > 1 else {}
    held = {symbol: describe_interval(step) for symbol, step in steps.items()}
    stated = {symbol: f"{c.year}{_MONTHS[c.month - 1].lower()}" for symbol, c in named.items()}
    return set(named) if stated.items() <= held.items() else set()


def _are_share_classes(family: list[Contract]) -> bool:
    """CMIG3 and CMIG4 would be two Februaries, with no other month traded."""
    one_month = len({contract.month for contract in family}) == 1
    return len(family) > 1 and one_month and all(len(contract.year) == 1 for contract in family)


def split_by_contract(frame: pl.DataFrame) -> pl.DataFrame:
    """Where a symbol has several contracts at a time, each contract becomes a symbol."""
    if not frame["contract"].count():
        return frame
    bars = frame.lazy().select("symbol", "wall", "contract").drop_nulls().unique()
    crowded = bars.group_by("symbol", "wall").len().filter(pl.col("len") > 1)
    symbols = crowded.select("symbol").unique()
    pairs = bars.join(symbols, on="symbol").select("symbol", "contract").unique().collect()
    if pairs.is_empty():
        return frame
    names = [_contract_name(symbol, contract) for symbol, contract in pairs.iter_rows()]
    pairs = pairs.with_columns(name=pl.Series(names, dtype=pl.Categorical))
    frame = frame.join(pairs, on=["symbol", "contract"], how="left", maintain_order="left")
    frame = frame.with_columns(
        symbol=pl.col("name").fill_null(pl.col("symbol").cast(pl.Categorical)),
        contract=pl.when(pl.col("name").is_null()).then("contract"),
    )
    return with_sorted_symbols(frame.drop("name"))


def _contract_name(symbol: str, contract: str) -> str:
    if contract.startswith("#"):
        raise UserError(
            f"{symbol} holds several instruments by number only, so contracts cannot be told from "
            "spreads. Download it as DBN or with map_symbols, or read each instrument as its own "
            "series with data.columns.symbol=instrument_id."
        )
    whole = parse_contract(contract) or is_combination(contract)
    return contract if whole else f"{symbol} {contract}"


def select_symbols(frame: pl.DataFrame, wanted: list[str] | None) -> pl.DataFrame:
    """Keep the symbols named, and the contracts and spreads of the roots named."""
    if wanted is None:
        return frame
    roots = {symbol: _root(symbol) for symbol in symbols_of(frame)}
    kept = []
    for name in wanted:
        root = name.removesuffix(".FUT")
        members = [name] if name in roots else [s for s in roots if roots[s] == root]
        if not members:
            choices = {root or symbol for symbol, root in roots.items()}
            raise UserError(
                f"data.symbols: there is no {name!r}. "
                f"{suggest(name, choices) or f'There are {some(sorted(choices), 12)}.'}"
            )
        kept += members
    return frame if set(kept) == set(roots) else frame.filter(pl.col("symbol").is_in(kept))


def _root(symbol: str) -> str | None:
    first_leg = re.match(_LEG, symbol) if is_combination(symbol) else None
    contract = parse_contract(first_leg[0] if first_leg else symbol)
    return contract.root if contract else None


def drop_combinations(
    frame: pl.DataFrame, wanted: list[str] | None, notes: ReadNotes
) -> pl.DataFrame:
    """Spreads go by their names: a calendar spread can stay positive for years."""
    names = [s for s in symbols_of(frame) if is_combination(s) and s not in (wanted or ())]
    if not names:
        return frame
    notes.warn(f"Left out {counted(len(names), 'spread')}: {some(names, 3)}.")
    return notes.drop(frame, frame["symbol"].is_in(names), "spread")
