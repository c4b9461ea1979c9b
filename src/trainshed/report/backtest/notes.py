"""What a reader would otherwise wrongly take from a backtest's verdict."""

import numpy as np
import polars as pl

from trainshed.market.backtest.ledger import Ledger
from trainshed.market.reading.bars import counted, first_of
from trainshed.report.backtest.verdict import Backtest, stale_opens

_FEW_DAYS = 5
_SUSPECT_SHARPE = 3.0


def notes(test: Backtest) -> list[str]:
    return [_attribution(test), *caveats(test)]


def caveats(test: Backtest) -> list[str]:
    """The notes that weaken a claim or a profit, which go wherever the verdict goes."""
    kinds = _jumps, _locks, _fragility, _concentration, _suspicion, _stale_training
    found = [test.ledger.tape.warning, *(note(test) for note in kinds)]
    return [note for note in found if note]


def _jumps(test: Backtest) -> str | None:
    tape = test.ledger.tape
    if not (held := tape.jumps & (test.ledger.position != 0)).any():
        return None
    fills, calm = tape.steps.select("symbol", time="day"), test.without_jumps.ours
    return (
        f"It held a position through {counted(held.sum(), 'jump')} that may be no return (first: "
        f"{first_of(fills, pl.Series(held))}, {tape['move'][held][0]:+.0%}). Without jumps it "
        f"returned {calm['net_return']:+.1%} at a Sharpe ratio of {calm['sharpe']:.2f}."
    )


def _locks(test: Backtest) -> str | None:
    tape = test.ledger.tape
    if not (locked := ~(tape["can_buy"] & tape["can_sell"])).any() or not test.ours["exposure"]:
        return None
    first = first_of(tape.steps.select("symbol", time="day"), pl.Series(locked))
    return (
        f"Orders had to wait at {counted(locked.sum(), 'bar')} locked at a limit or without a "
        f"trade (first: {first})."
    )


def _attribution(test: Backtest) -> str:
    ledger, costs = test.ledger, f"Each side of a trade costs {_costs(test.ledger)} (data.costs)."
    if not test.ours["exposure"]:
        return costs
    passive = ledger.total(ledger.passive[0])
    timing = ledger.total(ledger.gross) - passive
    return (
        f"Holding its average position ({ledger.position.mean():+.2f}) made {passive:+.1%}, its "
        f"timing {timing:+.1%} and costs {-ledger.total(ledger.cost):+.1%}. {costs}"
    )


def _costs(ledger: Ledger) -> str:
    """The terms, and what they came to at the prices traded."""
    fee = np.average(ledger.tape["fee"], weights=ledger.sides if ledger.sides.any() else None)
    terms, paid = ledger.tape.costs, f"{float(f'{1e4 * fee:.3g}'):g} bp"
    return terms if terms == paid else f"{terms}, about {paid}"


def _fragility(test: Backtest) -> str | None:
    cases = {"at double the cost": "net_at_double_cost", "one bar later": "net_one_bar_later"}
    gone = [
        f"{words} ({test.ours[key]:+.1%})" for words, key in cases.items() if test.ours[key] <= 0
    ]
    if test.ours["net_return"] <= 0 or not gone:
        return None
    return f"The profit is gone if it trades {' or '.join(gone)}."


def _concentration(test: Backtest) -> str | None:
    if test.outcome != "better":
        return None
    daily = np.sort(test.ledger.tape.by_day(test.ledger.net))
    if (share := daily[-_FEW_DAYS:].sum() / daily.sum()) < 0.5:
        return None
    return f"{_FEW_DAYS} days made {share:.0%} of the profit. See whether other seeds repeat it."


def _suspicion(test: Backtest) -> str | None:
    if test.outcome != "better":
        return None
    if stale := stale_opens(test.ledger.tape):
        return (
            f"{stale}. If the file copies them, no order could have been filled there: go by "
            "the result one bar later."
        )
    if test.ours["sharpe"] > _SUSPECT_SHARPE:
        return (
            "So high a Sharpe ratio more often comes from the data than from skill. Look for "
            "stale prices, and for columns in data.features that were not known at the close."
        )
    return None


def _stale_training(test: Backtest) -> str | None:
    if test.trained_on is None or not (stale := stale_opens(test.trained_on)):
        return None
    return f"In the training split, {stale}. It may have learnt from fills that no order gets."
