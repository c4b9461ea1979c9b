"""Refusing a column that foretells returns beyond belief, since it was not known at its time."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from trainshed.errors import UserError
from trainshed.market.foresight import Future, Question
from trainshed.tables.arrays import Floats
from trainshed.tables.timeline import Timeline

_MOST_ROWS, _LEAST_SHARE = 200_000, 1000  # of the training split, in all and for one series
_RETURN = re.compile(r"return|pct.?change|(^|[^a-z]|log|fwd|next)rets?([^a-z]|$)", re.IGNORECASE)
_PRICE = re.compile(r"close|price|settle|^nav$", re.IGNORECASE)

Vouched = tuple[str, ...] | None


class Column(NamedTuple):
    option: str  # that names it
    name: str
    values: Floats

    @property
    def short(self) -> str:
        """A function's values are named with its arguments."""
        return self.name.partition("(")[0] if self.name.endswith(")") else self.name


@dataclass(frozen=True)
class Outcomes:
    """What nobody knows in advance, for the training rows of each series."""

    spans: dict[str, slice]
    returns: Floats  # that ended at each row
    gaps: Floats | None = None
    prices: Floats | None = None

    @classmethod
    def of_bars(cls, frame: pl.DataFrame, timeline: Timeline, before: int) -> Self:
        opens, closes = (frame[name].log().to_numpy() for name in ("open", "close"))
        earlier = timeline.previous(closes)
        prices = frame["raw_close"].to_numpy()
        return cls(_spans(timeline, before), closes - earlier, opens - earlier, prices)

    @classmethod
    def of_column(cls, column: Column, timeline: Timeline, before: int) -> Self | None:
        """A table's returns or prices. Much else, such as sales, can truly be foretold."""
        (_, name, values), spans = column, _spans(timeline, before)
        seen = np.concatenate([values[rows] for rows in spans.values()])
        if len(seen := seen[np.isfinite(seen)]) < 3:
            return None
        if _PRICE.search(name) and seen.min() > 0:
            ratio = values / timeline.previous(values)
            returns = np.log(np.where(ratio > 0, ratio, np.nan))
            moves = np.concatenate([returns[rows] for rows in spans.values()])
            is_market = _is_noise(moves[np.isfinite(moves)])
            return cls(spans, returns, prices=values) if is_market else None
        is_return = seen.min() < 0 if _RETURN.search(name) else _is_noise(seen)
        is_return |= _is_sum_of_noise(seen)
        return cls(spans, values) if is_return else None

    def refuse_leaks(self, columns: Sequence[Column], vouched: Vouched) -> None:
        doubted = [each for each in columns if not {each.name, each.short} & set(vouched or ())]
        for column, what, how in self._foretold(doubted):
            fix = "Leave it out, or shift it to the row at which it was known."
            if column.option == "data.target":
                fix = (
                    "Its history is an input, so it must be known at its own row. To forecast "
                    "returns, give one-step returns, or bars with data.target=return, and set "
                    "data.horizon."
                )
            names = ",".join(map(_typed, [*(vouched or ()), column.short]))
            raise UserError(
                f"{column.option}: {column.name} foretells {what} ({how} on the training split), "
                f"which is beyond belief. {fix} If it truly was known in time, say so: "
                f"'data.vouch=[{names}]'."
            )

    def _foretold(self, columns: Sequence[Column]) -> Iterator[tuple[Column, str, str]]:
        """A leak in one series of many counts, as does one that only all of them show."""
        pooled: dict[tuple[int, Question], Floats] = defaultdict(lambda: np.zeros(()))
        for symbol, rows in self.spans.items() if columns else ():
            gaps, prices = (
                None if each is None else each[rows] for each in (self.gaps, self.prices)
            )
            future, where = Future(self.returns[rows], gaps, prices), f" in {symbol}"
            for index, column in enumerate(columns):
                # A known column is seen early, so its own row counts as later.
                first = int(column.option != "data.known")
                for question, sums in future.sums(column.values[rows], first):
                    if found := question.answer(sums):
                        yield column, found[0] + where * (len(self.spans) > 1), found[1]
                    if len(self.spans) > 1:
                        pooled[index, question] = pooled[index, question] + sums
        for (index, question), sums in pooled.items():
            if found := question.answer(sums):
                yield columns[index], *found


def _spans(timeline: Timeline, before: int) -> dict[str, slice]:
    most, spans = max(_LEAST_SHARE, _MOST_ROWS // len(timeline.symbols)), {}
    for code, rows in timeline.spans():
        stop = rows.start + int(np.searchsorted(timeline.time[rows], before))
        if stop > rows.start:
            spans[timeline.symbols[code]] = slice(max(rows.start, stop - most), stop)
    return spans


def _is_noise(values: Floats) -> bool:
    """Small, about zero, and without memory, as returns are."""
    if not 0 < (deviation := values.std()) < 0.2 or abs(values.mean()) > 0.3 * deviation:
        return False
    return bool(abs(values[1:] @ values[:-1]) < 0.2 * (values @ values))


def _is_sum_of_noise(values: Floats) -> bool:
    """As a return over k rows is: each change is undone exactly k rows later, and at no other."""
    changes = np.diff(values)
    if len(changes) < 100 or not changes.any() or abs(values.mean()) > 0.7 * values.std():
        return False
    lags = range(1, min(260, len(changes) // 3))
    echoes = np.array([changes[lag:] @ changes[:-lag] for lag in lags]) / (changes @ changes)
    others = np.delete(echoes, undone := echoes.argmin())
    return bool(undone and echoes[undone] < -0.35 and np.abs(others).max() < 0.25)


def _typed(name: str) -> str:
    return name if name.isidentifier() and name.isascii() else json.dumps(name, ensure_ascii=False)
