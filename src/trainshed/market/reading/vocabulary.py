"""What vendors call their columns, in the main European languages."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """`<TICKVOL>`, `4. close` and `adjClose` as lower-case words without accents."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"^\d+[a-z]?\. ", "", name))
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return tuple(re.findall(r"[^\W_]+", "".join(letters).casefold().replace("%", " pct ")))


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """The name without what adds nothing: `Close Price` is `close`."""
    parts = [word for word in words(name) if word not in _FILLERS]
    return "".join(parts or words(name))


def _tiers(*tiers: str) -> list[frozenset[str]]:
    return [frozenset(map(key, tier.split())) for tier in tiers]


_FILLERS = {"price", "px", "kurs", "koers", "cours", "precio", "preco", "prezzo", "de", "di", "of"}

# For each role, names from the most certain to the least. Within a tier, two hits are a tie.
NAMES = {
    "open": _tiers(
        "open opening o first firsttrade openprc prcod eröffnung eroeffnung eröffnungskurs erster "
        "ouverture ouv premier apertura abertura otwarcie öppning öppningskurs åpning åbning avaus "
        "открытие откр",
        "adjopen adjustedopen",
    ),
    "high": _tiers(
        "high h hi highest hightrade askhi prchd max maximum hoch höchst höchstkurs tageshoch haut "
        "plushaut máximo máxima máx massimo hoog hoogste najwyższy maks högsta högst høy ylin "
        "максимум макс",
        "adjhigh adjustedhigh",
    ),
    "low": _tiers(
        "low l lo lowest lowtrade bidlo prcld min minimum tief tiefst tiefstkurs tagestief bas "
        "plusbas mínimo mínima laag laagste najniższy lägsta lägst lav alin минимум мин",
        "adjlow adjustedlow",
    ),
    "close": _tiers(
        "close closing c closelast schluss schlusskurs clôture clot fermeture cierre chiusura "
        "fechamento fecho slot slotkoers zamknięcie stängning stängningskurs slutkurs sluttkurs "
        "lukke päätös закрытие",
        "last lasttrade latest ltp settle settlement zuletzt letzter dernier último ultima laatste "
        "ostatnio senaste siste viimeisin",
        "price prc prccd kurs koers cours precio preço prezzo prix цена",
    ),
    "adj_close": _tiers(
        "adjclose adjustedclose closeadj closeadjusted adjusted adjschluss adjschlusskurs "
        "bereinigterschluss bereinigterschlusskurs clôtureajustée cierreajustado "
        "chiusuraaggiustata fechamentoajustado aangepasteslotkoers"
    ),
    # MetaTrader's real volume is zero for most symbols, or for most of their history.
    "volume": _tiers(
        "tickvol tickvolume",
        "volume vol v stücke stück",
        "volumen volumi volym wolumen volum объем объём totalvolume totalvol realvolume",
        "sharestraded totaltradedquantity tottrdqty quantity qty volumefrom basevolume cshtrd",
    ),
    "symbol": _tiers(
        "symbol ticker sym tic symbole símbolo tickersymbol тикер permno",
        "instrument pair market asset stock security secid code tscode ric isin wkn",
        "name",
    ),
    "contract": _tiers(
        "contract contractmonth contractname deliverymonth localsymbol expiry expiration kontrakt"
    ),
}
TIMES = _tiers(
    "tsevent unix unixtimestamp unixtime epoch opentime timeopen timeperiodstart windowstart",
    "datetime timestamp ts t dt dateandtime zeitstempel datumzeit datumuhrzeit dateheure fechahora",
    "date dates day tradedate datadate tradingday dtyyyymmdd "
    "datum data fecha dato päivä jour tag дата",
    "time zeit uhrzeit heure hora ora tijd czas godzina tid время",
)
TIME_WORDS = frozenset().union(*TIMES) - {"t"}
# Words that make a column something other than this bar's own value.
OTHER = frozenset(
    {"prev", "previous", "next", "change", "chg", "pct", "return", "ret", "diff", "lag", "log"}
    | {"time", "date", "to", "sma", "ema", "ma", "avg", "taker", "quote", "interest", "adj"}
)
