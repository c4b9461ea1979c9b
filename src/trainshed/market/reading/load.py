"""The reader's entry points, and the steps from rows to bars."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from trainshed.config.validation import validate
from trainshed.errors import UserError
from trainshed.market.reading import cleaning, contracts, sessions, spikes
from trainshed.market.reading.bars import (
    COLUMNS,
    Bars,
    Ledger,
    in_order,
    tally,
    with_sorted_symbols,
)
from trainshed.market.reading.doubts import note_doubts
from trainshed.market.reading.futures import continuous
from trainshed.market.reading.options import ReadOptions
from trainshed.market.reading.overlaps import refuse_spanning_bars
from trainshed.market.reading.rows import extra_name
from trainshed.market.reading.sources import Gathering
from trainshed.market.reading.zones import settle_times

log = logging.getLogger(__name__)

Gather = Callable[[Gathering], pl.DataFrame]


def read_bars(path: str | os.PathLike[str], **options: Any) -> pl.DataFrame:
    """Read a file, folder, glob or URL into the bars that training sees.

    The options are the `data.*` keys that steer reading: `symbols`, `timezone`, `resample`,
    `hours`, `columns`, `dayfirst`, `decimal` and `encoding`. Warnings and dropped rows are logged.
    """
    bars = load_bars(os.fspath(path), validate(ReadOptions, options))
    for warning in bars.warnings:
        log.warning("%s", warning)
    if bars.dropped:
        log.warning("Rows dropped: %s.", tally(bars.dropped))
    return bars.frame


def load_bars(path: str, options: ReadOptions, extra: Sequence[str] = ()) -> Bars:
    """`extra` names further numeric columns to carry along."""
    return _load(lambda gathering: gathering.files(path), options, extra)


def bars_from_frame(frame: Any, options: ReadOptions, extra: Sequence[str] = ()) -> Bars:
    """The same for a polars or pandas frame."""
    return _load(lambda gathering: gathering.frame(frame), options, extra)


def load_stated(path: str, options: ReadOptions) -> Bars:
    """Every symbol as it stands in the files: nothing is adjusted, and prices may be negative."""
    gathering = Gathering(options, (), Ledger())
    frame = _stated(lambda gathering: gathering.files(path), gathering)
    frame = cleaning.without_repeats(frame, gathering.ledger)
    return gathering.ledger.close(frame.with_columns(raw_close="close").select(COLUMNS))


def _stated(gather: Gather, gathering: Gathering) -> pl.DataFrame:
    options, ledger = gathering.options, gathering.ledger
    frame = _any_left(gather(gathering), ledger)
    frame = contracts.select(contracts.by_contract(frame), options.symbols)
    frame = settle_times(frame, options.timezone, ledger)
    return in_order(_any_left(frame, ledger))


def _load(gather: Gather, options: ReadOptions, extra: Sequence[str]) -> Bars:
    extra = list(dict.fromkeys(extra))
    for name in set(extra) & set(COLUMNS):
        raise UserError(f"data.features: {name!r} is part of every bar already. Leave it out.")
    ledger = Ledger()
    gathering = Gathering(options, extra, ledger)
    frame = _stated(gather, gathering)
    frame = contracts.without_combinations(frame, options.symbols, ledger)
    frame = cleaning.without_repeats(frame, ledger)
    frame = cleaning.positive(frame, ledger)
    frame = cleaning.possible(frame, ledger, trusted={"high", "low"} <= set(options.columns))
    frame = cleaning.sensible_volume(_any_left(frame, ledger), ledger)
    refuse_spanning_bars(frame)
    frame = cleaning.adjusted(frame, ledger)
    frame = spikes.in_one_unit(spikes.without_spikes(frame, ledger), ledger)
    found = contracts.find_contracts(frame, certain=gathering.from_databento)
    frame = continuous(frame, found, options.symbols or (), ledger).drop("adjusted", strict=False)
    frame = sessions.within_hours(frame, options, ledger)
    frame = with_sorted_symbols(sessions.resampled(frame, options, ledger))
    note_doubts(frame, ledger)
    extras = (pl.col(extra_name(i)).alias(name) for i, name in enumerate(extra))
    return ledger.close(frame.select(*COLUMNS, *extras))


def _any_left(frame: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    if frame.is_empty():
        dropped = f"Rows dropped: {tally(ledger.dropped)}." if ledger.dropped else ""
        raise UserError(" ".join(["No usable bar is left.", dropped, *ledger.warnings[:3]]).strip())
    return frame
