"""What may honestly be said of a backtest.

An edge takes three things: a net return above zero beyond noise; a gain, also beyond noise, over
holding its own average position; and a Sharpe ratio above every baseline's. Where the opens
copy the close before, it takes a fourth: a profit beyond noise when filled one bar later.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trainshed.market.backtest.ledger import Ledger, baselines
from trainshed.market.backtest.performance import figures
from trainshed.market.backtest.tape import Tape
from trainshed.market.reading.bars import counted
from trainshed.report.content import Outcome
from trainshed.report.significance import Estimate, mean_of, p_text

LEAST_DAYS = 60
NAMES = {"flat": "staying flat", "buy_and_hold": "buy-and-hold", "momentum": "momentum"}
_SHARPE_WORTH_FINDING = 2.0
_FEW_DAYS = 5
_SUSPECT_SHARPE, _SUSPECT_STALE = 3.0, 0.5


@dataclass(frozen=True)
class Backtest:
    model: str
    ledger: Ledger
    trained_on: Tape | None = None

    @cached_property
    def ours(self) -> dict[str, float]:
        return figures(self.ledger)

    @cached_property
    def theirs(self) -> dict[str, dict[str, float]]:
        return {name: figures(each) for name, each in baselines(self.ledger.tape).items()}

    @cached_property
    def profit(self) -> Estimate:
        """Of a day."""
        return mean_of(self.ledger.tape.by_day(self.ledger.net))

    @cached_property
    def timing(self) -> Estimate:
        """A day's net return beyond that of the average position, which needs no skill."""
        ledger = self.ledger
        gains = (mean_of(ledger.tape.by_day(ledger.net - each)) for each in ledger.passive)
        return min(gains, key=lambda gain: gain.low)

    @property
    def strongest(self) -> str:
        return max(self.theirs, key=lambda name: self.theirs[name]["sharpe"])

    @property
    def days(self) -> int:
        return len(self.ledger.tape.days)

    @property
    def detectable_sharpe(self) -> float:
        """Two standard errors of an annual Sharpe ratio; finer bars do not shrink them."""
        return 2 / math.sqrt(self.ledger.tape.years)

    @property
    def made_money(self) -> bool:
        return self.profit.is_positive and self.ours["sharpe_low"] > 0

    @cached_property
    def rests_on_stale_opens(self) -> bool:
        """A fill at the close that was seen earns the bid-ask bounce, which no order can."""
        stale = _stale_opens(self.ledger.tape)
        return bool(stale) and not Backtest(self.model, self.ledger.delayed()).made_money

    @cached_property
    def outcome(self) -> Outcome:
        if self.days < LEAST_DAYS:
            return "too_short"
        if self.profit.is_negative:
            return "worse"
        if not self.made_money:
            too_short = self.detectable_sharpe > _SHARPE_WORTH_FINDING
            return "too_short" if too_short else "no_evidence"
        leads = self.timing.is_positive and (
            self.ours["sharpe"] > self.theirs[self.strongest]["sharpe"]
        )
        return "better" if leads and not self.rests_on_stale_opens else "no_evidence"


def sentence(test: Backtest) -> str:
    doubt, result = f"No evidence that {test.model} has an edge", _result(test)
    if not test.ours["exposure"]:
        return f"{doubt}: it stayed flat throughout the test split."
    if test.outcome == "too_short":
        return f"{doubt}: {result}, but the test split is too short to tell. {_why_short(test)}"
    if test.outcome == "worse":
        return f"{doubt}: {result}, a loss beyond noise ({p_text(test.profit.p_value)})."
    if not test.made_money:
        return f"{doubt}: {result}, which is within noise."
    if test.rests_on_stale_opens:
        return (
            f"{doubt}: {result}, but {_stale_opens(test.ledger.tape)}, and filled one bar later "
            f"it shows no profit beyond noise ({test.ours['net_one_bar_later']:+.1%})."
        )
    p = p_text(test.timing.p_value)
    if test.outcome == "better":
        return f"{test.model} has an edge: {result}, and its timing adds to that of holding ({p})."
    if not test.timing.is_positive:
        return f"{doubt}: {result}, but {_without_timing(test)}."
    return (
        f"No evidence that {test.model} beats {NAMES[test.strongest]}, whose Sharpe ratio is "
        f"{test.theirs[test.strongest]['sharpe']:.2f}, although {result} with real timing ({p})."
    )


def _why_short(test: Backtest) -> str:
    span = f"{counted(test.days, 'return')} (at most one a day) in {test.ledger.tape.years:.2g}"
    if test.days < LEAST_DAYS:
        return f"It has {span} years, and a verdict needs {LEAST_DAYS}."
    return f"Over {span} years, luck alone can give a Sharpe ratio of {test.detectable_sharpe:.1f}."


def _stale_opens(tape: Tape) -> str | None:
    symbol, share = tape.stalest
    if share <= _SUSPECT_STALE:
        return None
    return f"{share:.0%} of the opens of {symbol} equal the close before"


def _without_timing(test: Backtest) -> str:
    ledger = test.ledger
    if ledger.total(ledger.passive[0]) < test.ours["net_return"] / 2:
        return "it did not beat holding its average positions beyond noise"
    side = "long in a rising" if ledger.position.mean() > 0 else "short in a falling"
    return f"merely being {side} market could explain that"


def _result(test: Backtest) -> str:
    ours, interval = test.ours, ""
    if "sharpe_low" in ours:
        interval = f" (95% interval {ours['sharpe_low']:.2f} to {ours['sharpe_high']:.2f})"
    return (
        f"it returned {ours['net_return']:+.1%} after costs at a Sharpe ratio of "
        f"{ours['sharpe']:.2f}{interval}"
    )


def notes(test: Backtest) -> list[str]:
    """What a reader would otherwise wrongly take from the verdict."""
    kinds = _fragility, _concentration, _suspicion, _stale_training
    found = [_attribution(test), test.ledger.tape.warning, *(note(test) for note in kinds)]
    return [note for note in found if note]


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
    if stale := _stale_opens(test.ledger.tape):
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
    if test.trained_on is None or not (stale := _stale_opens(test.trained_on)):
        return None
    return f"In the training split, {stale}. It may have learnt from fills that no order gets."
