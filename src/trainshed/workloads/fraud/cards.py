"""Card numbers, kept out of the run directory and MLflow. A model needs only to tell them apart."""

import hashlib

import polars as pl

MASKED = (
    "data.user holds card numbers, so the run keeps a digest of each in its place. Whoever tries "
    "every number can undo that: use tokens if others can read the run or its MLflow store."
)
_BARE = pl.col("user").str.replace_all(r"[ -]", "")
_LOOKED_AT = 1000


def holds_card_numbers(frame: pl.DataFrame) -> bool:
    """Whether most users are such. One long number in ten has a valid check digit by chance."""
    users = frame.select(_BARE.drop_nulls().unique(maintain_order=True).head(_LOOKED_AT))["user"]
    numbers = users.str.extract(r"\b([0-9]{12,19})\b").drop_nulls()
    return 2 * sum(map(_passes_luhn, numbers)) > len(users)


def masked(frame: pl.DataFrame) -> pl.DataFrame:
    """The rows are then no longer in the order of `reading.in_order`."""
    users = frame.select(_BARE.drop_nulls().unique())["user"]
    digests = {user: f"card-{hashlib.sha256(user.encode()).hexdigest()[:16]}" for user in users}
    return frame.with_columns(_BARE.replace(digests))


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number)]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
