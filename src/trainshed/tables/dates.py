"""One written date or time of day. A column holds few distinct ones, so plain Python will do."""

import re
import unicodedata
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from trainshed.tables.timeline import SECOND

YEARS = range(1678, 2200)  # times are nanoseconds from 1970, which reach no further back

# How the months start in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTHS = ["jan|ene|gen", "fe[bv]", "mar|maer|mrz|mrt|maart", "a[pvb]r", "ma[yig]|mei"]
_MONTHS += ["jun|juin|giu", "jul|juil|lug", "aug|aou|ago", "se[pt]", "o[ckt]t|out", "nov"]
_MONTHS += ["de[cz]|dic"]
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2}
_ZONES |= {"eet": 2, "eest": 3, "msk": 3, "hkt": 8, "sgt": 8, "jst": 9, "est": -5, "edt": -4}
_ZONES |= {"mst": -7, "mdt": -6, "pst": -8, "pdt": -7}  # CST, BST and IST each name several
_CLOCK = re.compile(
    r"(?:(?P<h>\d{1,2})(?:[:.h](?P<m>\d\d)(?:[:.](?P<s>\d\d))?)?|(?P<compact>\d{4}|\d{6}))"
    r"(?:[.,:](?P<fraction>\d{1,9}))?[ \-]?(?P<half>[ap])?(?(half)\.?m\.?) ?(?P<zone>[a-z]{1,4})?"
    r" ?(?:(?P<sign>[-+])(?P<zh>\d{1,2}):?(?P<zm>\d\d)?)?"
)


class Readings(NamedTuple):
    """Days since 1970 under each order of the fields; None where that order gives no date."""

    day_first: int | None = None
    month_first: int | None = None
    short_year_first: int | None = None


@lru_cache(maxsize=1 << 17)
def read_date(text: str) -> Readings:
    text = re.sub(r"[年月년월](?= ?\d)", "-", text)
    plain = unicodedata.normalize("NFKD", text.lower()).encode("ascii", "ignore").decode().strip()
    plain = re.sub(r"(?<=\d)(st|nd|rd|th|er)\b| de(?= )", "", _WEEKDAY.sub("", plain))
    if re.fullmatch(r"\d{8}", plain):
        plain = f"{plain[:4]}-{plain[4:6]}-{plain[6:]}"
    if len(plain) > 40 or not re.fullmatch(r"[a-z\d][a-z\d .,/\-]*", plain):
        return Readings()
    numbers, words = re.findall(r"\d+", plain), re.findall(r"[a-z]+", plain)
    if words:
        day = _with_month_name(numbers, words)
    elif re.fullmatch(r"\d{4}-\d\d", plain):
        day = _days(numbers[0], numbers[1], "1")
    elif len(numbers) != 3 or re.fullmatch(r"\d{1,3}([.,]\d{3})+([.,]\d+)?", plain):
        day = None
    elif len(numbers[0]) == 4:
        day = _days(*numbers)
    else:
        a, b, c = numbers
        return Readings(_days(c, b, a), _days(c, a, b), _days(a, b, c) if len(c) == 2 else None)
    return Readings(day, day)


def _with_month_name(numbers: list[str], words: list[str]) -> int | None:
    month = next((str(i) for i, name in enumerate(_MONTHS, 1) if re.match(name, words[0])), None)
    if not month or len(words) > 1:
        return None
    if len(numbers) == 1 and len(numbers[0]) == 4:
        return _days(numbers[0], month, "1")
    if len(numbers) != 2:
        return None
    year, day = numbers if len(numbers[0]) == 4 else numbers[::-1]
    return _days(year, month, day)


def _days(year: str, month: str, day: str) -> int | None:
    if len(year) not in (2, 4) or max(len(month), len(day)) > 2:
        return None
    full = int(year) + (0 if len(year) == 4 else 2000 if year < "50" else 1900)
    try:
        return (date(full, int(month), int(day)) - date(1970, 1, 1)).days if full in YEARS else None
    except ValueError:
        return None


@lru_cache(maxsize=1 << 17)
def read_clock(text: str) -> tuple[int | None, int | None]:
    """Nanoseconds since midnight, and the stated offset from UTC in minutes."""
    text = unicodedata.normalize("NFKC", text).lower().strip().lstrip(" t_,")
    text = re.sub(r"^[d\-](?=\d\d:\d\d:)", "", text)
    if not text:
        return 0, None
    match = _CLOCK.fullmatch(re.sub(r" \(.*\)$", "", text))
    if not match or match["zone"] not in (None, *_ZONES):
        return None, None
    fields = re.findall("..", match["compact"] or "") or [match["h"], match["m"], match["s"]]
    hour, minute, second = (int(field or 0) for field in [*fields, None][:3])
    if match["half"]:
        if hour > 12:
            return None, None
        hour = hour % 12 + {"a": 0, "p": 12}[match["half"]]
    if (hour, minute, second) > (24, 0, 0) or max(minute, second) > 59:
        return None, None
    offset = 60 * _ZONES[match["zone"]] if match["zone"] else None
    if match["sign"]:
        offset = int(match["sign"] + "1") * (60 * int(match["zh"]) + int(match["zm"] or 0))
    fraction = int((match["fraction"] or "").ljust(9, "0"))
    return ((hour * 60 + minute) * 60 + second) * SECOND + fraction, offset
