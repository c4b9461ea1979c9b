"""`data=transactions`: from a file to features, in splits."""

import hashlib
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
import xxhash
from pydantic import BeforeValidator, Field

from trainshed.config.schema import Count
from trainshed.errors import UserError
from trainshed.market.cache import cached
from trainshed.market.panel import Contents
from trainshed.market.splits import Split
from trainshed.market.timeline import DAY, zone_of
from trainshed.tables import content_key
from trainshed.tables.cards import hide_cards, mask
from trainshed.workloads.fraud.cards import (
    card_warnings,
    columns_to_mask,
    mask_columns,
    mask_users,
    users_are_cards,
)
from trainshed.workloads.fraud.columns import Columns, settle
from trainshed.workloads.fraud.features import Encoding, Features, Levels, levels_of, shown
from trainshed.workloads.fraud.ledger import Ledger
from trainshed.workloads.fraud.reading import Warn, in_order, table_of, transactions
from trainshed.workloads.fraud.sample import sample_frame
from trainshed.workloads.fraud.splits import Splits, check_labels, day, split_rows

SYNTHETIC = (
    "This is the built-in synthetic sample: it shows the pipeline, and nothing of real fraud."
)
_DAYS_IN = {"h": 1 / 24, "d": 1, "w": 7}


def _days(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (found := re.fullmatch(r"(\d+\.?\d*) ?(h|d|w|hours?|days?|weeks?)?", value.lower())):
        raise ValueError("give a number of days, or a span such as 36h or 2w")
    return float(found[1]) * _DAYS_IN[(found[2] or "d")[0]]


@dataclass(frozen=True)
class Transactions:
    frame: pl.DataFrame
    columns: Columns
    ledger: Ledger
    features: Features
    splits: Splits
    alerts_per_day: int
    synthetic: bool
    masked: bool  # whether users are digests of card numbers
    masked_columns: list[str]  # the others in which card numbers were masked
    fingerprint: str
    warnings: list[str]

    @property
    def summary(self) -> dict[str, Any]:
        ledger, zone = self.ledger, zone_of(self.frame["time"])
        facts: dict[str, Any] = {"source": "synthetic sample"} if self.synthetic else {}
        facts |= {"transactions": len(ledger), "frauds": int(ledger.fraud.sum())}
        facts |= {
            f"{role}s": self.frame[role].drop_nulls().n_unique() for role in ("user", "merchant")
        }
        facts |= {"from": day(ledger.time[0], zone), "to": day(ledger.time[-1], zone)}
        return facts | {name: len(rows) for name, rows in self.splits._asdict().items()}


class TransactionSource:
    class Config(Columns):
        path: str | None = None
        split: Split = (0.7, 0.15, 0.15)
        label_delay: Annotated[float, BeforeValidator(_days), Field(ge=0, le=3650)] = 7
        alerts_per_day: Count = 100

    def __init__(self, config: Config) -> None:
        self.config, self.delay = config, round(config.label_delay * DAY)

    def prepare(self, cache: Path, *, write: bool = True) -> Transactions:
        config = self.config
        settings = config.model_dump(exclude={"path", "alerts_per_day"})
        key = ["transactions", config.path and content_key(config.path), settings, _code_version()]
        contents = cached(cache, key, self._build, write=write)
        arrays, facts = contents.arrays, contents.facts
        frame = pl.read_parquet(arrays["frame"].tobytes())
        return Transactions(
            frame=frame,
            columns=Columns.model_validate(facts["columns"]),
            ledger=Ledger.of(frame, self.delay),
            features=Features(arrays["features"], Encoding.model_validate(facts["encoding"])),
            splits=Splits(*(arrays[name] for name in Splits._fields)),
            alerts_per_day=config.alerts_per_day,
            synthetic=config.path is None,
            masked=facts["masked"],
            masked_columns=facts["masked_columns"],
            fingerprint=facts["fingerprint"],
            warnings=facts["warnings"],
        )

    def _build(self) -> Contents:
        config, warnings = self.config, [] if self.config.path else [SYNTHETIC]
        given, columns = self._read(warnings.append)
        if masked := users_are_cards(given):
            given = in_order(mask_users(given))
        others = columns_to_mask(given.drop("user") if masked else given)
        frame = in_order(mask_columns(given, others)) if others else given
        warnings += card_warnings(["user", *others] if masked else others)
        ledger = Ledger.of(frame, self.delay)
        splits = split_rows(ledger, config.split, zone_of(frame["time"]))
        check_labels(ledger, splits, warnings.append)
        # Masking changes neither the fingerprint nor a level's code, which a resumed run relies on.
        levels = _masked_levels(levels_of(given, splits.train), others)
        features = Features.learnt(frame, ledger, splits.train, levels)
        warnings += _doubts(frame, ledger, features, splits)
        frame.write_parquet(stored := io.BytesIO())
        arrays = {"frame": np.frombuffer(stored.getvalue(), np.uint8), "features": features.values}
        facts = {
            "columns": columns.model_dump(mode="json"),
            "encoding": features.encoding.model_dump(),
            "fingerprint": _fingerprint(given),
            "masked": masked,
            "masked_columns": others,
            "warnings": warnings,
        }
        return Contents(arrays | splits._asdict(), facts)

    def _read(self, warn: Warn) -> tuple[pl.DataFrame, Columns]:
        """Whatever is said of the table may quote a cell, and goes into the run's log."""

        def say(warning: str) -> None:
            warn(hide_cards(warning))

        try:
            path = self.config.path
            table = table_of(path, self.config, say) if path else sample_frame()
            columns = settle(self.config, table)
            return transactions(table, columns, say), columns
        except UserError as error:
            raise UserError(hide_cards(str(error))) from None


def _masked_levels(levels: Levels, names: list[str]) -> Levels:
    """Two spellings of one card become one level."""
    return levels | {
        name: mask(pl.Series(levels[name])).unique(maintain_order=True).to_list()
        for name in names
        if name in levels
    }


def _doubts(frame: pl.DataFrame, ledger: Ledger, features: Features, splits: Splits) -> list[str]:
    doubts = []
    if unknown := int((~ledger.labelled).sum()):
        doubts.append(f"{unknown:,} transactions have no label. They serve only as history.")
    for role in ("user", "merchant"):
        if nameless := frame[role].null_count():
            doubts.append(f"{nameless:,} transactions name no {role}. Each counts as a new one.")
    if ledger.settled[splits.train[-1]] < len(splits.train) / 4:
        doubts.append(
            "Training spans little more than data.label_delay, so most of it sees no earlier label."
        )
    fraud, encoding = ledger.fraud[splits.train], features.encoding
    for place, name in enumerate(encoding.names[: encoding.own]):
        values = np.nan_to_num(features.values[splits.train, place], nan=-np.inf)
        if name != shown(name) and _tells_apart(
            values[fraud], values[~fraud], name in encoding.levels
        ):
            doubts.append(
                f"{shown(name)} alone tells every training fraud from the rest. If it is filled in "
                "after the fact, it gives the label away: leave it out."
            )
    return doubts


def _tells_apart(ours: np.ndarray, theirs: np.ndarray, is_category: bool) -> bool:
    if is_category:
        return not np.isin(ours, theirs).any()
    return bool(ours.min() > theirs.max() or ours.max() < theirs.min())


def _fingerprint(frame: pl.DataFrame) -> str:
    """Of the values, so that it is the same for any file format and release of polars."""
    digest = xxhash.xxh3_128()
    for cells in frame.drop("row"):
        if cells.dtype == pl.String:
            digest.update(cells.fill_null("").str.join("\0").item().encode())
        else:
            digest.update(cells.to_physical().fill_null(-1).to_numpy().tobytes())
    return digest.hexdigest()


def _code_version() -> str:
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
