"""Synthetic transactions: the built-in sample, with fraud rings that only two hops reveal.

A group of new cards each pay once at the same shop. Later, each on its own day, they make two
purchases elsewhere. In a ring those are frauds, and in an honest group they are not. Nothing in a
card's or a merchant's own history tells the two apart, and the shop has no frauds itself. The only
sign is at the other cards of the shop: some have frauds that are already known.
"""

from datetime import datetime

import numpy as np
import polars as pl

from trainshed.tables.arrays import Floats

DAYS = 100
USERS, MERCHANTS, GROUPS, GROUP_SIZE = 250, 500, 200, 8
ORDINARY_ROWS = 6000


def sample_frame(seed: int = 0, *, rings_only: bool = False) -> pl.DataFrame:
    """Unless `rings_only`, there are also frauds that an amount or a merchant's past gives away."""
    random = np.random.default_rng(seed)
    ordinary = _ordinary(random)
    frame = pl.concat([ordinary if rings_only else _spoilt(ordinary, random), _groups(random)])
    return (
        frame.filter(pl.col("day").is_between(0, DAYS))
        .sort("day")
        .select(
            time=datetime(2024, 1, 1)
            + pl.duration(seconds=(pl.col("day") * 86_400).cast(pl.Int64)),
            user=pl.format("card-{}", "user"),
            merchant=pl.format("shop-{}", "merchant"),
            amount=pl.col("amount").round(2),
            is_fraud=pl.col("fraud").cast(pl.Int8),
        )
    )


def _rows(random: np.random.Generator, day: Floats, **columns: object) -> pl.DataFrame:
    usual = {
        "user": random.integers(USERS, size=len(day)),
        "merchant": random.integers(MERCHANTS, size=len(day)),
        "amount": random.lognormal(3.4, 0.6, len(day)),
        "fraud": np.zeros(len(day), bool),
    }
    return pl.DataFrame({"day": day} | usual | columns)


def _ordinary(random: np.random.Generator) -> pl.DataFrame:
    return _rows(random, random.uniform(0, DAYS, ORDINARY_ROWS))


def _spoilt(frame: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
    stolen = pl.Series(random.random(len(frame)) < 0.012)
    skimmed = pl.col("merchant") < 10
    return frame.with_columns(
        amount=pl.when(stolen).then(pl.col("amount") * 7).otherwise("amount"),
        fraud=skimmed | stolen,
    )


def _groups(random: np.random.Generator) -> pl.DataFrame:
    group = np.arange(GROUPS).repeat(GROUP_SIZE)
    card = USERS + np.arange(len(group))
    joined = np.linspace(-5, DAYS, GROUPS)[group] + random.uniform(0, 2, len(group))
    is_scout = card % GROUP_SIZE < 2  # these go first, and nothing gives them away
    waited = np.where(is_scout, 3, 14) + random.uniform(0, 1, len(group)) * np.where(
        is_scout, 2, 12
    )
    is_ring = group % 5 == 0
    visits = _rows(random, joined, user=card, merchant=MERCHANTS + group)
    purchases = (
        _rows(random, joined + waited + random.uniform(0, 1, len(group)), user=card, fraud=is_ring)
        for _ in range(2)
    )
    return pl.concat([visits, *purchases])
