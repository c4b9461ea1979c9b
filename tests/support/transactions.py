"""Generated transactions, prepared and trained on in this process."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from tests.support.training import HERE
from trainshed.cli.main import run
from trainshed.workloads.fraud.source import TransactionSource

START = datetime(2024, 1, 1)
QUICK = ["epochs=1", "model.gnn.fan_out=3", "model.xgb.num_boost_round=12"]


def random_transactions(rows=1500, seed=0, days=150, users=25, merchants=20):
    """Times are half days, so there are ties, and labels exactly as old as the delay."""
    random = np.random.default_rng(seed)
    merchant = random.integers(merchants, size=rows)
    hours = np.sort(random.integers(days * 2, size=rows)) * 12
    return pl.DataFrame(
        {
            "time": [START + timedelta(hours=int(hour)) for hour in hours],
            "user": random.integers(users, size=rows),
            "merchant": merchant,
            "amount": random.lognormal(3, 1, rows).round(2),
            "channel": random.choice(["chip", "web", "swipe"], rows),
            "distance": random.exponential(10, rows).round(1),
            "fraud": (random.random(rows) < np.where(merchant < 4, 0.7, 0.1)).astype(int),
        }
    )


def prepared(frame, folder, name="transactions.parquet", **settings):
    """`frame` may be a CSV file's text."""
    path = folder / name
    path.write_text(frame) if isinstance(frame, str) else frame.write_parquet(path)
    config = TransactionSource.Config(path=str(path), **settings)
    return TransactionSource(config).prepare(folder / "cache", write=False)


def train(frame, folder, *words):
    """Returns the exit code."""
    frame.write_parquet(path := folder.with_suffix(".parquet"))
    words = ["model=gnn_xgboost", *HERE, f"data.path={path}", f"run_dir={folder}", *words]
    return run(["train", *words])
