"""Card numbers, kept out of the run directory and MLflow. A model needs only to tell them apart."""

from collections.abc import Iterable

import polars as pl

from trainshed.tables.cards import digest, holds_cards, mask, passes_luhn
from trainshed.workloads.fraud.reading import CATEGORY, NUMBER

_BARE = pl.col("user").str.replace_all(r"[ -]", "")
_LOOKED_AT = 1000
_AS_A_NUMBER = (1e11, 1e19)  # 12 to 19 digits


def users_are_cards(frame: pl.DataFrame) -> bool:
    """Most users must have a valid check digit, since one number in ten has it by chance."""
    users = frame.select(_BARE.drop_nulls().unique(maintain_order=True).head(_LOOKED_AT))["user"]
    numbers = users.str.extract(r"\b([0-9]{12,19})\b").drop_nulls()
    return 2 * sum(map(passes_luhn, numbers)) > len(users)


def mask_users(frame: pl.DataFrame) -> pl.DataFrame:
    """The rows are then no longer in the order of `reading.sort_transactions`."""
    users = frame.select(_BARE.drop_nulls().unique())["user"]
    return frame.with_columns(_BARE.replace({user: digest(user) for user in users}))


def columns_to_mask(frame: pl.DataFrame) -> list[str]:
    """A numeric column is judged by size alone, since a float may have lost the check digit."""
    texts = [cells.name for cells in frame if cells.dtype == pl.String and holds_cards(cells)]
    numbers = frame.select(pl.selectors.starts_with(NUMBER))
    return texts + [cells.name for cells in numbers if cells.abs().is_between(*_AS_A_NUMBER).any()]


def mask_columns(frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    """Text gets digests. A number keeps the seven digits or so that the model sees of it."""
    return frame.with_columns(
        _round_long_numbers(name) if name.startswith(NUMBER) else mask(frame[name])
        for name in names
    )


def card_warnings(names: Iterable[str]) -> list[str]:
    keys = [
        f"The category {name.removeprefix(CATEGORY)}" if CATEGORY in name else f"data.{name}"
        for name in names
        if not name.startswith(NUMBER)
    ]
    return [
        f"{key} holds card numbers, so the run keeps a digest of each in "
        "its place. Whoever tries every number can undo that: use tokens if others can read the "
        "run or its MLflow store."
        for key in keys
    ]


def _round_long_numbers(name: str) -> pl.Expr:
    number = pl.col(name)
    is_long = number.abs().is_between(*_AS_A_NUMBER)
    return pl.when(is_long).then(number.cast(pl.Float32).cast(pl.Float64)).otherwise(number)
