"""`data=transactions`: from a file to features, in splits."""

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
import xxhash
from pydantic import BaseModel, BeforeValidator, Field

from trainshed.config.schema import Count
from trainshed.errors import UserError
from trainshed.files.cache import Contents, cached
from trainshed.files.find import content_key
from trainshed.tables.cards import hide_cards, mask
from trainshed.tables.splits import Split
from trainshed.tables.timeline import DAY
from trainshed.tables.typed import Warn
from trainshed.workloads.fraud import cards
from trainshed.workloads.fraud.features import Encoding, Features, Levels, display_name, levels_of
from trainshed.workloads.fraud.ledger import TransactionLedger
from trainshed.workloads.fraud.reading import (
    ColumnRoles,
    find_columns,
    parse_transactions,
    sort_transactions,
)
from trainshed.workloads.fraud.sample import sample_frame
from trainshed.workloads.fraud.splits import Splits, check_labels, split_transactions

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


class Preparation(BaseModel):
    """How a table became features. A model folder stores it, to treat new data alike."""

    columns: ColumnRoles
    encoding: Encoding
    delay: int  # of the labels, in nanoseconds
    synthetic: bool
    masked: bool = False  # whether users are digests of card numbers
    masked_columns: list[str] = []  # the others in which card numbers were masked


@dataclass(frozen=True)
class Transactions:
    frame: pl.DataFrame
    preparation: Preparation
    ledger: TransactionLedger
    features: Features
    splits: Splits
    alerts_per_day: int
    fingerprint: str
    warnings: list[str]

    @property
    def summary(self) -> dict[str, Any]:
        ledger = self.ledger
        facts: dict[str, Any] = {"source": "synthetic sample"} if self.preparation.synthetic else {}
        facts |= {"transactions": len(ledger), "frauds": int(ledger.fraud.sum())}
        facts |= {
            f"{role}s": self.frame[role].drop_nulls().n_unique() for role in ("user", "merchant")
        }
        facts |= {"from": ledger.date(ledger.time[0]), "to": ledger.date(ledger.time[-1])}
        return facts | {name: len(rows) for name, rows in self.splits._asdict().items()}


class TransactionSource:
    class Config(ColumnRoles):
        path: str | None = None
        split: Split = (0.7, 0.15, 0.15)
        label_delay: Annotated[float, BeforeValidator(_days), Field(ge=0, le=3650)] = 7
        alerts_per_day: Count = 100

    def __init__(self, config: Config) -> None:
        self.config, self.delay = config, round(config.label_delay * DAY)

    def prepare(self, cache: Path, *, write: bool = True) -> Transactions:
        config = self.config
        settings = config.model_dump(exclude={"path", "alerts_per_day"})
        key = ["transactions", config.path and content_key(config.path), settings]
        code = ["workloads/fraud/*.py"]
        arrays, facts = cached(cache, key, self._build, write=write, code=code)
        frame = pl.read_parquet(arrays["frame"].tobytes())
        preparation = Preparation.model_validate(facts["preparation"])
        return Transactions(
            frame=frame,
            preparation=preparation,
            ledger=TransactionLedger.of(frame, self.delay),
            features=Features(arrays["features"], preparation.encoding),
            splits=Splits(*(arrays[name] for name in Splits._fields)),
            alerts_per_day=config.alerts_per_day,
            fingerprint=facts["fingerprint"],
            warnings=facts["warnings"],
        )

    def _build(self) -> Contents:
        config, warnings = self.config, [] if self.config.path else [SYNTHETIC]
        given, columns = self._read(warnings.append)
        if masked := cards.users_are_cards(given):
            given = sort_transactions(cards.mask_users(given))
        others = cards.columns_to_mask(given.drop("user") if masked else given)
        frame = sort_transactions(cards.mask_columns(given, others)) if others else given
        warnings += cards.card_warnings(["user", *others] if masked else others)
        ledger = TransactionLedger.of(frame, self.delay)
        splits = split_transactions(ledger, config.split)
        warnings += check_labels(ledger, splits)
        # Masking changes neither the fingerprint nor a level's code, which a resumed run relies on.
        levels = _masked_levels(levels_of(given, splits.train), others)
        features = Features.fit(frame, ledger, splits.train, levels)
        warnings += _data_warnings(frame, ledger, features, splits)
        frame.write_parquet(stored := io.BytesIO())
        arrays = {"frame": np.frombuffer(stored.getvalue(), np.uint8), "features": features.values}
        preparation = Preparation(
            columns=columns,
            encoding=features.encoding,
            delay=self.delay,
            synthetic=config.path is None,
            masked=masked,
            masked_columns=others,
        ).model_dump(mode="json")
        facts = {
            "preparation": preparation,
            "fingerprint": fingerprint_of(given),
            "warnings": warnings,
        }
        return Contents(arrays | splits._asdict(), facts)

    def _read(self, warn: Warn) -> tuple[pl.DataFrame, ColumnRoles]:
        """Warnings and errors may quote a cell and go into the run's log, so cards are hidden."""

        def say(warning: str) -> None:
            warn(hide_cards(warning))

        try:
            path = self.config.path
            table = self.config.read(path, say) if path else sample_frame()
            columns = find_columns(self.config, table)
            return parse_transactions(table, columns, say), columns
        except UserError as error:
            raise UserError(hide_cards(str(error))) from None


def _masked_levels(levels: Levels, names: list[str]) -> Levels:
    """Two spellings of one card become one level."""
    return levels | {
        name: mask(pl.Series(levels[name])).unique(maintain_order=True).to_list()
        for name in names
        if name in levels
    }


def _data_warnings(
    frame: pl.DataFrame, ledger: TransactionLedger, features: Features, splits: Splits
) -> list[str]:
    warnings = []
    if unknown := int((~ledger.labelled).sum()):
        warnings.append(f"{unknown:,} transactions have no label. They serve only as history.")
    for role in ("user", "merchant"):
        if nameless := frame[role].null_count():
            warnings.append(f"{nameless:,} transactions name no {role}. Each counts as a new one.")
    if ledger.labels_known[splits.train[-1]] < len(splits.train) / 4:
        warnings.append(
            "Training spans little more than data.label_delay, so most of it sees no earlier label."
        )
    fraud, encoding = ledger.fraud[splits.train], features.encoding
    for place, name in enumerate(encoding.names[: encoding.own]):
        values = np.nan_to_num(features.values[splits.train, place], nan=-np.inf)
        if name != display_name(name) and _separates(
            values[fraud], values[~fraud], name in encoding.levels
        ):
            warnings.append(
                f"{display_name(name)} alone tells every training fraud from the rest. If it is "
                "filled in after the fact, it gives the label away: leave it out."
            )
    return warnings


def _separates(ours: np.ndarray, theirs: np.ndarray, is_category: bool) -> bool:
    if is_category:
        return not np.isin(ours, theirs).any()
    return bool(ours.min() > theirs.max() or ours.max() < theirs.min())


def fingerprint_of(frame: pl.DataFrame) -> str:
    """Of the values, so that it is the same for any file format and release of polars."""
    digest = xxhash.xxh3_128()
    for cells in frame.drop("row"):
        if cells.dtype == pl.String:
            digest.update(cells.fill_null("").str.join("\0").item().encode())
        else:
            digest.update(cells.to_physical().fill_null(-1).to_numpy().tobytes())
    return digest.hexdigest()
