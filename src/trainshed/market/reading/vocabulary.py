"""What vendors call their columns, in the main European languages."""

from trainshed.tables.header import name_tiers

# For each role, names from the most certain to the least. Within a tier, two hits are a tie.
NAMES = {
    "open": name_tiers(
        "open opening o first firsttrade openprc prcod eröffnung eroeffnung eröffnungskurs erster "
        "ouverture ouv premier apertura abertura otwarcie öppning öppningskurs åpning åbning avaus "
        "открытие откр",
        "adjopen adjustedopen",
    ),
    "high": name_tiers(
        "high h hi highest hightrade askhi prchd max maximum hoch höchst höchstkurs tageshoch haut "
        "plushaut máximo máxima máx massimo hoog hoogste najwyższy maks högsta högst høy ylin "
        "максимум макс",
        "adjhigh adjustedhigh",
    ),
    "low": name_tiers(
        "low l lo lowest lowtrade bidlo prcld min minimum tief tiefst tiefstkurs tagestief bas "
        "plusbas mínimo mínima laag laagste najniższy lägsta lägst lav alin минимум мин",
        "adjlow adjustedlow",
    ),
    "close": name_tiers(
        "close closing c closelast schluss schlusskurs clôture clot fermeture cierre chiusura "
        "fechamento fecho slot slotkoers zamknięcie stängning stängningskurs slutkurs sluttkurs "
        "lukke päätös закрытие",
        "last lasttrade latest ltp settle settlement zuletzt letzter dernier último ultima laatste "
        "ostatnio senaste siste viimeisin",
        "price prc prccd kurs koers cours precio preço prezzo prix цена",
    ),
    "adj_close": name_tiers(
        "adjclose adjustedclose closeadj closeadjusted adjusted adjschluss adjschlusskurs "
        "bereinigterschluss bereinigterschlusskurs clôtureajustée cierreajustado "
        "chiusuraaggiustata fechamentoajustado aangepasteslotkoers"
    ),
    # MetaTrader's real volume is zero for most symbols, or for most of their history.
    "volume": name_tiers(
        "tickvol tickvolume",
        "volume vol v stücke stück",
        "volumen volumi volym wolumen volum объем объём totalvolume totalvol realvolume",
        "sharestraded totaltradedquantity tottrdqty quantity qty volumefrom basevolume cshtrd",
    ),
    "symbol": name_tiers(
        "symbol ticker sym tic symbole símbolo tickersymbol тикер permno",
        "instrument pair market asset stock security secid code tscode ric isin wkn",
        "name",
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
