"""Generated bars, and the files that hold them."""

from datetime import date, datetime, timedelta
from types import SimpleNamespace

import databento_dbn as dbn
import numpy as np
import polars as pl

from trainshed.market.reading import ReadOptions, load_bars

VALUES = ["open", "high", "low", "close", "volume"]


def walk(rows=40, *, start=datetime(2024, 1, 2), step=timedelta(days=1), level=100.0, seed=0):
    """Bars with two decimals, in which each opens at the close before it."""
    random = np.random.default_rng(seed)
    path = (level * np.exp(np.cumsum(random.normal(0, 0.01, rows + 1)))).round(2)
    opens, closes = path[:-1], path[1:]
    reach = level * random.uniform(0.001, 0.005, rows)
    return pl.DataFrame(
        {
            "time": pl.Series([start + i * step for i in range(rows)]).dt.cast_time_unit("ns"),
            "open": opens,
            "high": (np.maximum(opens, closes) + reach).round(2),
            "low": (np.minimum(opens, closes) - reach).round(2),
            "close": closes,
            "volume": random.integers(1, 5_000_000, rows).astype(float),
        }
    )


def as_csv(frame, **options):
    return frame.write_csv(datetime_format="%Y-%m-%d %H:%M:%S", **options)


def save(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = as_csv(content) if isinstance(content, pl.DataFrame) else content
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


def load(path, extra=(), **options):
    return load_bars(str(path), ReadOptions(**options), extra)


def same_bars(bars, expected):
    return bars.frame.select(expected.columns).rows() == expected.rows()


def as_dbn(frame, mappings, *, version=3, schema=dbn.Schema.OHLCV_1D):
    """`frame` has an `id` column; `mappings` are (symbol, id, first date, date after the last)."""
    spans = {}
    for symbol, instrument, start, end in mappings:
        span = SimpleNamespace(start_date=start, end_date=end, symbol=str(instrument))
        spans.setdefault(symbol, []).append(span)
    metadata = dbn.Metadata(
        dataset="GLBX.MDP3",
        start=0,
        stype_in=dbn.SType.RAW_SYMBOL,
        stype_out=dbn.SType.INSTRUMENT_ID,
        schema=schema,
        symbols=list(spans),
        mappings=[SimpleNamespace(raw_symbol=s, intervals=own) for s, own in spans.items()],
        version=version,
    )
    records = frame.select("id", pl.col("time").dt.epoch("ns"), *VALUES).iter_rows()
    return metadata.encode() + b"".join(
        bytes(dbn.OHLCVMsg(0x23, 1, i, time, *(round(p * 1e9) for p in prices), int(volume)))
        for i, time, *prices, volume in records
    )


ALWAYS = (date(2000, 1, 1), date(2100, 1, 1))
