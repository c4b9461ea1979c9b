"""Numbers as people write them: 1,234.5 and 1.234,5 and $12 and 1.2M."""

from collections.abc import Iterable

import polars as pl

from trainshed.tables.conventions import Conventions, Undecided

MISSING = frozenset(
    {"", "-", "--", "---", ".", "?", "\N{EN DASH}", "\N{EM DASH}", "\\n", "<na>", "n.a.", "n/d"}
    | {"na", "n/a", "nan", "-nan", "nat", "nd", "nil", "none", "null", "#n/a", "#nv"}
    | {"#n/a n/a", "#n/a field not applicable", "#div/0!", "#num!", "#ref!", "#value!"}
)
_CODES = "USD|EUR|GBP|GBX|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN|CZK|HUF|INR|CNY|HKD|BRL|USDT|kr|zł"
_CURRENCY = rf"(?:[A-Z]{{1,2}}\$|\p{{Sc}}|{_CODES})"
_EXPONENTS = {"%": -2, "k": 3, "m": 6, "mn": 6, "b": 9, "bn": 9, "t": 12}
_EXPONENTS |= {"tsd": 3, "mio": 6, "mrd": 9, "万": 4, "萬": 4, "亿": 8, "億": 8}
_USUAL = {chr(code): chr(code - 0xFEE0) for code in range(0xFF0B, 0xFF1A)}  # full-width digits
_USUAL |= dict.fromkeys("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}", " ")
_USUAL |= {"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}
_SUFFIX = rf"(?i)\s*({'|'.join(_EXPONENTS)})\.?$"


def _grammar(mark: str, group: str) -> str:
    thousands = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+"
    lakhs = rf"[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"  # 12,34,567
    return rf"^[-+]?(?:(?:\d+|{thousands}|{lakhs})(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?$"


_GRAMMARS = {"point": _grammar(r"\.", "[, ']"), "comma": _grammar(",", "[. ']")}


def is_missing(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return cells.is_null() | cells.is_nan() if cells.dtype.is_float() else cells.is_null()
    return cells.str.strip_chars().str.to_lowercase().is_in(list(MISSING)).fill_null(True)


def learn_decimal(columns: Iterable[pl.Series], conventions: Conventions) -> None:
    """Look for a value that only one decimal mark explains."""
    for cells in columns:
        if cells.dtype != pl.String:
            continue
        for some in (cells.head(20), cells):
            if not conventions.get("decimal") and some.str.contains("[.,]").any():
                _learn(_without_currency(some).str.replace(_SUFFIX, ""), conventions)


def parse_numbers(cells: pl.Series, conventions: Conventions) -> pl.Series:
    """Finite floats, with null for what is missing or no number. Call `learn_decimal` first."""
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return _finite(cells.cast(pl.Float64))
    if cells.dtype.is_nested() or cells.dtype.is_temporal() or cells.dtype == pl.Binary:
        return pl.Series(cells.name, dtype=pl.Float64).extend_constant(None, len(cells))
    cells = cells.cast(pl.String)
    if conventions.get("decimal") != "point":
        return _finite(_parse_plain_commas(cells, conventions))
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.null_count() > cells.null_count():
        numbers = cells.str.strip_chars(" $").cast(pl.Float64, strict=False)
    return _finite(_fill_rest(numbers, cells, conventions))


def _parse_plain_commas(cells: pl.Series, conventions: Conventions) -> pl.Series:
    """The quick way for whole numbers, and for 12,5 where the comma is known to be decimal."""
    plain = cells.str.replace(".", "?", literal=True)
    if conventions.get("decimal"):
        plain = plain.str.replace(",", ".", literal=True)
    return _fill_rest(plain.cast(pl.Float64, strict=False), cells, conventions)


def _fill_rest(numbers: pl.Series, cells: pl.Series, conventions: Conventions) -> pl.Series:
    if numbers.null_count() == cells.null_count():
        return numbers
    rest = (numbers.is_null() & cells.is_not_null()).arg_true()
    return numbers.scatter(rest, _parse_decorated(cells.gather(rest), conventions))


def _parse_decorated(cells: pl.Series, conventions: Conventions) -> pl.Series:
    bare = _without_currency(cells)
    digits = bare.str.replace(_SUFFIX, "")
    _learn(digits, conventions)
    mark = conventions.get("decimal")
    valid = digits.str.contains(_GRAMMARS[mark or "point"])
    if not mark and len(doubtful := cells.filter(valid & digits.str.contains("[.,]"))):
        raise Undecided("decimal", doubtful[0])
    marks = {".": "", ",": "."} if mark == "comma" else {",": ""}
    plain = digits.str.replace_many(marks | {" ": "", "'": ""})
    if not digits.equals(bare):  # as an exponent, so that 66.74K is exactly 66740
        powers = {suffix: f"e{power}" for suffix, power in _EXPONENTS.items()}
        suffix = bare.str.extract(_SUFFIX).str.to_lowercase()
        plain += suffix.replace_strict(powers, default="", return_dtype=pl.String).fill_null("")
    return plain.cast(pl.Float64, strict=False).set(~valid.fill_null(False), None)


def _without_currency(cells: pl.Series) -> pl.Series:
    if cells.str.contains(r"^[-0-9.,]*$").all():
        return cells
    if cells.str.contains(r"[^[:ascii:]]").any():
        cells = cells.str.replace_many(_USUAL)
    cells = cells.str.strip_chars().str.replace(rf"^{_CURRENCY}\s*|\s*{_CURRENCY}$", "")
    if cells.str.ends_with(")").any():  # an accountant's minus
        cells = cells.str.replace(r"^\((.*)\)$", "-$1")
    return cells.str.replace(rf"^-{_CURRENCY}\s*", "-")


def _learn(digits: pl.Series, conventions: Conventions) -> None:
    point, comma = (digits.str.contains(grammar) for grammar in _GRAMMARS.values())
    for mark, only in (("point", point & ~comma), ("comma", comma & ~point)):
        if only.any():
            conventions.learn("decimal", mark, digits.filter(only)[0])


def _finite(numbers: pl.Series) -> pl.Series:
    finite = numbers.is_finite()
    return numbers if finite.all() else numbers.set(~finite.fill_null(True), None)
