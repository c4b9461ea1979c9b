"""The built-in sample: daily S&P 500 and Nasdaq bars of 1999 to 2018, from the `arch` package."""

from importlib.util import find_spec
from pathlib import Path

import polars as pl

from trainshed.errors import UserError


def sample_files() -> dict[str, Path]:
    """Found without importing `arch`, which takes seconds."""
    spec = find_spec("arch")
    folder = Path(spec.origin if spec and spec.origin else "arch/missing").parent / "data"
    files = {name.upper(): folder / name / f"{name}.csv.gz" for name in ("nasdaq", "sp500")}
    if not all(file.is_file() for file in files.values()):
        raise UserError(
            "The built-in sample comes with the arch package, which is missing. "
            "Run `pip install arch`, or set data.path."
        )
    return files


def sample_frame() -> pl.DataFrame:
    columns = [
        pl.col(name.title()).alias(name) for name in ("open", "high", "low", "close", "volume")
    ]
    time = pl.col("Date").str.to_datetime("%m/%d/%Y", time_unit="ns")
    return pl.concat(
        pl.read_csv(file.read_bytes()).select(
            pl.lit(symbol).alias("symbol"), time.alias("time"), *columns
        )
        for symbol, file in sample_files().items()
    )
