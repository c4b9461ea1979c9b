"""What may honestly be said of a backtest.

An edge takes three things: a net return above zero beyond noise; a gain, also beyond noise, over
holding its own average position; and a Sharpe ratio above every baseline's. Where the opens
copy the close before, it takes a fourth: a profit beyond noise when filled one bar later. All of
them must hold with and without the jumps that may be splits.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

from trainshed.market.backtest.ledger import Ledger, baselines
from trainshed.market.backtest.performance import figures, sharpe_of
from trainshed.market.backtest.tape import Tape
from trainshed.market.reading.bars import counted
from trainshed.report.content import Outcome
from trainshed.report.significance import Estimate, mean_of, p_text

LEAST_DAYS = 60
NAMES = {"flat": "staying flat", "buy_and_hold": "buy-and-hold", "momentum": "momentum"}
_SHARPE_WORTH_FINDING = 2.0
_SUSPECT_STALE = 0.5


@dataclass(frozen=True)
class Backtest:
    model: str
    ledger: Ledger
    trained_on: Tape | None = None
    rivals: dict[str, Ledger] = field(default_factory=dict)  # further baselines, by their names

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

    @cached_property
    def strongest(self) -> tuple[str, float]:
        """The name and the Sharpe ratio of the best baseline that an edge must exceed.

        Rivals that have found the same edge differ by chance, so one counts only beyond noise.
        """
        ratios = {NAMES[name]: each["sharpe"] for name, each in self.theirs.items()}
        for name, rival in self.rivals.items():
            if mean_of(rival.tape.by_day(rival.net - self.ledger.net)).is_positive:
                ratios[name] = sharpe_of(rival)
        return max(ratios.items(), key=lambda each: each[1])

    @cached_property
    def without_jumps(self) -> "Backtest":
        tape = self.ledger.tape
        if not tape.jumps.any():
            return self
        calm = tape.without_jumps()
        rivals = {name: replace(each, tape=calm) for name, each in self.rivals.items()}
        return replace(self, ledger=replace(self.ledger, tape=calm), rivals=rivals)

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
        stale = stale_opens(self.ledger.tape)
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
        return "better" if self.leads and self.without_jumps.leads else "no_evidence"

    @property
    def leads(self) -> bool:
        beats = self.timing.is_positive and self.ours["sharpe"] > self.strongest[1]
        return self.made_money and beats and not self.rests_on_stale_opens


def sentence(test: Backtest) -> str:
    doubt, result = f"No evidence that {test.model} has an edge", _result(test)
    if not test.ours["exposure"]:
        return f"{doubt}: it stayed flat throughout the test split."
    if test.outcome == "too_short":
        return f"{doubt}: {result}, but the test split is too short to tell. {_why_short(test)}"
    if test.outcome == "worse":
        return f"{doubt}: {result}, a loss beyond noise ({p_text(test.profit.p_value)})."
    if not test.made_money:
        is_loss = test.ours["sharpe_high"] < 0  # by the interval alone
        return f"{doubt}: {result}{'' if is_loss else ', which is within noise'}."
    if test.rests_on_stale_opens:
        return (
            f"{doubt}: {result}, but {stale_opens(test.ledger.tape)}, and filled one bar later "
            f"it shows no profit beyond noise ({test.ours['net_one_bar_later']:+.1%})."
        )
    p = p_text(test.timing.p_value)
    if test.outcome == "better":
        claim = f"{test.model} has an edge: {result}, and its timing adds to that of holding ({p})."
        return claim + _beside_rivals(test)
    if not test.timing.is_positive:
        return f"{doubt}: {result}, but {_without_timing(test)}."
    if test.leads:
        return f"{doubt}: {result}, but that does not hold without the jumps in its prices."
    name, sharpe = test.strongest
    return (
        f"No evidence that {test.model} beats {name}, whose Sharpe ratio is {sharpe:.2f}, "
        f"although {result} with real timing ({p})."
    )


def _beside_rivals(test: Backtest) -> str:
    if not test.rivals:
        return ""
    name = max(test.rivals, key=lambda name: sharpe_of(test.rivals[name]))
    rival, ledger = test.rivals[name], test.ledger
    leads = mean_of(ledger.tape.by_day(ledger.net - rival.net)).is_positive
    lead = (
        "It beats"
        if leads and test.ours["sharpe"] > sharpe_of(rival)
        else "No evidence that it beats"
    )
    return f" {lead} the best baseline, {name}, whose Sharpe ratio is {sharpe_of(rival):.2f}."


def _why_short(test: Backtest) -> str:
    span = f"{counted(test.days, 'return')} (at most one a day) in {test.ledger.tape.years:.2g}"
    if test.days < LEAST_DAYS:
        return f"It has {span} years, and a verdict needs {LEAST_DAYS}."
    return f"Over {span} years, luck alone can give a Sharpe ratio of {test.detectable_sharpe:.1f}."


def stale_opens(tape: Tape) -> str | None:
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
