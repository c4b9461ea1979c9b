"""Whether the newest resampled bar is over, told from how earlier ones like it ended."""

import polars as pl

_ALIKE = 8  # the latest earlier bars that are compared
_KINDS = (("weekday", "clock"), ("clock",), ())  # from the most alike to any
REACH, PARTS = "\0reach", "\0parts"  # how long after its start a bar's last part is, and how many


def unfinished(bars: pl.DataFrame) -> list[str]:
    """The symbols whose last bar is the data's newest, and both ends sooner and has fewer parts.

    Either alone would mislead: the clocks change, and thin markets skip minutes.
    """
    time = pl.col("time")
    marked = bars.lazy().select(
        "symbol", "time", REACH, PARTS, weekday=time.dt.weekday(), clock=time.dt.time()
    )
    is_newest = time == time.max()
    verdicts = pl.concat(
        _short(marked.filter(is_newest), marked.filter(~is_newest), kind) for kind in _KINDS
    )
    first = verdicts.unique("symbol", keep="first", maintain_order=True).filter("short")
    return first.collect()["symbol"].cast(pl.String).sort().to_list()


def _short(newest: pl.LazyFrame, earlier: pl.LazyFrame, kind: tuple[str, ...]) -> pl.LazyFrame:
    """The lower quartile is usual, so that one early close does not set the measure."""
    keys = ["symbol", *kind]
    usual = earlier.group_by(keys).agg(pl.col(REACH, PARTS).tail(_ALIKE).quantile(0.25, "higher"))
    short = pl.all_horizontal(pl.col(name) < pl.col(f"{name}_right") for name in (REACH, PARTS))
    return newest.join(usual, keys).select("symbol", short=short)
