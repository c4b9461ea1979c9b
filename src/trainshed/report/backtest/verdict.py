"""What may honestly be said of a backtest.

An edge takes three things: a net return above zero beyond noise; a gain, also beyond noise, over
holding its own average position; and a Sharpe ratio above every baseline's.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trainshed.market.backtest.ledger import Ledger, baselines
from trainshed.market.backtest.performance import figures
from trainshed.market.reading.bars import counted
from trainshed.report.content import Outcome
from trainshed.report.significance import Estimate, mean_of, p_text

LEAST_DAYS = 60
NAMES = {"flat": "staying flat", "buy_and_hold": "buy-and-hold", "momentum": "momentum"}
_SHARPE_WORTH_FINDING = 2.0
_FEW_DAYS = 5
_SUSPECT_SHARPE, _SUSPECT_STALE = 3.0, 0.8


@dataclass(frozen=True)
class Backtest:
    model: str
    ledger: Ledger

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
        return "better" if leads else "no_evidence"


def sentence(test: Backtest) -> str:
    doubt, result = f"No evidence that {test.model} has an edge", _result(test)
    if not test.ours["exposure"]:
        return f"{doubt}: it stayed flat throughout the test split."
    if test.outcome == "too_short":
        return (
            f"{doubt}: {result}, but the test split is too short to tell. Over "
            f"{counted(test.days, 'day')}, luck alone can give a Sharpe ratio of "
            f"{test.detectable_sharpe:.1f}."
        )
    if test.outcome == "worse":
        return f"{doubt}: {result}, a loss beyond noise ({p_text(test.profit.p_value)})."
    if not test.made_money:
        return f"{doubt}: {result}, which is within noise."
    p = p_text(test.timing.p_value)
    if test.outcome == "better":
        return f"{test.model} has an edge: {result}, and its timing adds to that of holding ({p})."
    if not test.timing.is_positive:
        return f"{doubt}: {result}, but {_without_timing(test)} could explain that."
    return (
        f"No evidence that {test.model} beats {NAMES[test.strongest]}, whose Sharpe ratio is "
        f"{test.theirs[test.strongest]['sharpe']:.2f}, although {result} with real timing ({p})."
    )


def _without_timing(test: Backtest) -> str:
    average, market = test.ledger.position.mean(), test.theirs["buy_and_hold"]["gross_return"]
    if average * market <= 0:
        return "merely holding its average positions"
    return f"merely being {'long in a rising' if market > 0 else 'short in a falling'} market"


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
    found = (note(test) for note in (_attribution, _fragility, _concentration, _suspicion))
    return [note for note in found if note]


def _attribution(test: Backtest) -> str:
    ledger = test.ledger
    costs = f"Each side of a trade costs {ledger.tape.costs} (data.costs)."
    if not test.ours["exposure"]:
        return costs
    passive = ledger.total(ledger.passive[0])
    timing = ledger.total(ledger.gross) - passive
    return (
        f"Holding its average position ({ledger.position.mean():+.2f}) made {passive:+.1%}, its "
        f"timing {timing:+.1%} and costs {-ledger.total(ledger.cost):+.1%}. {costs}"
    )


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
    if (stale := test.ledger.tape["stale"].mean()) > _SUSPECT_STALE:
        return (
            f"{stale:.0%} of the opens equal the close before. If the file copies them, no order "
            "could have been filled there: go by the result one bar later."
        )
    if test.ours["sharpe"] > _SUSPECT_SHARPE:
        return (
            "So high a Sharpe ratio more often comes from the data than from skill. Look for "
            "stale prices, and for columns in data.features that were not known at the close."
        )
    return None
