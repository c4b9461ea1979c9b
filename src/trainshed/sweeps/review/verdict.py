"""What may honestly be said of the best of many runs.

The winner is chosen on validation, so that is where luck is selected and where the number of
tries is paid for. Its test figures had no part in the choice, and its own verdict on them stands.
An edge takes both.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from trainshed.market.reading.bars import counted
from trainshed.report.backtest.verdict import LEAST_DAYS
from trainshed.report.evidence import Returns
from trainshed.report.selection import confidence_set, deflate, superiority
from trainshed.report.significance import LEVEL, p_text, times_needed
from trainshed.sweeps.review.boards import Board
from trainshed.sweeps.review.entrants import Entrant
from trainshed.sweeps.review.series import Lined, lined_losses, lined_returns

MOST_TO_TELL_APART = 50  # the confidence set compares every pair


class Tries(NamedTuple):
    trials: int
    epochs: int

    @property
    def best(self) -> str:
        return f"the best of {self.trials:,} trials" if self.trials > 1 else "the only trial"


class Selection(NamedTuple):
    """Whether the winner's validation figure is more than the best of so many lucky ones."""

    passed: bool | None  # None where no test applies
    sentence: str


@dataclass(frozen=True)
class Verdict:
    outcome: str  # those of report.content, `unconfirmed`, or none if the run names none
    sentence: str
    notes: list[str]
    tied: list[bool]  # for the first groups: as good as the best?


def judge(board: Board, others: list[Entrant]) -> Verdict:
    """`others` were tried too, but are not ranked: they failed, were pruned or were left out."""
    everyone, run = [*board.runs, *others], board.winner.middle
    tries = Tries(len(everyone), sum(each.epochs for each in everyone))
    groups = [group.runs for group in board.groups]
    if board.traded:
        assert run.returns
        lined: Lined | None = lined_returns(groups, by_sharpe=board.metric == "val/sharpe")
        selection = of_strategy(run.returns, tries)
    else:
        lined = lined_losses(groups, run)
        selection = of_forecasts(lined, tries, len(board.runs)) if lined else _untested(tries)
    if tries.trials == 1:
        selection = Selection(None, "No other trial was named, so none is accounted for.")
    return _verdict(board, selection, tries, _tied(lined))


def _verdict(board: Board, selection: Selection, tries: Tries, tied: list[bool]) -> Verdict:
    own, seed = _own_verdict(board.winner.middle, board), board.winner.middle.tree["seed"]
    seeds = [_own_verdict(each, board).get("outcome", "") for each in board.winner.runs]
    outcome, sentence = conclusion(own.get("outcome", ""), seeds, selection.passed, tries)
    notes = [selection.sentence, *own.get("notes", [])]
    if selection.passed is None and outcome == own.get("outcome", ""):  # nothing to add to it
        whose = f", with its middle seed, {seed}" if len(seeds) > 1 else ""
        return Verdict(outcome, f"{own['verdict']} That is {tries.best}{whose}.", notes, tied)
    notes.insert(1, f"On the test split: {own['verdict']}")
    if len(seeds) > 1:  # forecasts are tested on the mean of the seeds' validation losses
        passing = f"{seeds.count('better')} of its {len(seeds)} seeds pass on the test split."
        notes.insert(not board.traded, f"{passing} What follows is about its middle seed, {seed}.")
    return Verdict(outcome, sentence, notes, tied)


def _own_verdict(run: Entrant, board: Board) -> dict[str, Any]:
    """A forecaster that is ranked as a strategy is judged as one."""
    if board.traded and "backtest" in run.details:
        return dict(run.details["backtest"])
    return run.details | {"verdict": run.result.get("verdict", "none")}


def conclusion(own: str, seeds: list[str], passed: bool | None, tries: Tries) -> tuple[str, str]:
    """It never claims more than `own`, the outcome of the winner's middle seed."""
    best = tries.best
    if own == "too_short":
        return own, f"No evidence of an edge for {best}: the test split is too short to tell."
    if own != "better":
        return own, f"No evidence of an edge for {best}: it does not pass on the test split."
    if 2 * seeds.count("better") <= len(seeds):
        return "no_evidence", f"No evidence of an edge for {best}: too few seeds pass the test."
    if passed is not False:
        luck = "beats luck on validation, and " if passed else ""
        return own, f"Evidence of an edge for {best}: it {luck}passes on the test split."
    return "unconfirmed", (
        f"An unconfirmed edge for {best}: it passes on the test split, but so many tries could "
        "reach its validation figure by luck. Confirm it on new data."
    )


def of_strategy(returns: Returns, tries: Tries) -> Selection:
    """Every epoch is a try, since a run keeps the one that is best on validation."""
    if (days := len(returns.table)) < LEAST_DAYS:
        return Selection(
            False,
            f"Validation has {counted(days, 'day')}, and a deflated Sharpe ratio needs "
            f"{LEAST_DAYS}: the ranking may be all luck.",
        )
    found = deflate(returns.daily, returns.days_a_year, tries.epochs)
    return Selection(
        found.probability >= 1 - LEVEL,
        f"On validation its Sharpe ratio is {found.sharpe:.2f}. Without any skill, the best of "
        f"{counted(tries.epochs, 'epoch')} in {counted(tries.trials, 'trial')} is expected to "
        f"reach up to {found.luck:.2f}, so its deflated Sharpe ratio is "
        f"{int(100 * found.probability) / 100:.2f} ({1 - LEVEL:.2f} is needed).",
    )


def of_forecasts(lined: Lined, tries: Tries, ranked: int) -> Selection:
    """Some trials have no losses to resample, so the p-value grows in proportion to them."""
    assert lined.baseline is not None
    if not _long_enough(lined):
        return Selection(False, "Validation is too short for a test: the ranking may be all luck.")
    ours, theirs = lined.losses[:, 0].sum(), lined.baseline.sum()
    if not ours < theirs:
        return Selection(False, f"On validation no setting beats {lined.baseline_name}.")
    among_ranked = superiority(lined.baseline, lined.losses, lined.overlap)
    p_value = min(1, among_ranked * tries.trials / ranked)
    return Selection(
        p_value < LEVEL,
        f"On validation its loss is {1 - ours / theirs:.1%} below that of {lined.baseline_name}, "
        f"which is {'beyond' if p_value < LEVEL else 'within'} the luck of "
        f"{counted(tries.trials, 'trial')} (test of superior predictive ability, "
        f"{p_text(p_value)}).",
    )


def _untested(tries: Tries) -> Selection:
    return Selection(
        None,
        f"It was chosen among {counted(tries.trials, 'trial')} on validation, so that figure "
        "flatters it, and no test says whether it really leads the others. Its test figures had "
        "no part in the choice.",
    )


def _tied(lined: Lined | None) -> list[bool]:
    if not lined or lined.losses.shape[1] < 2 or not _long_enough(lined):
        return []
    return confidence_set(lined.losses[:, :MOST_TO_TELL_APART], lined.overlap)


def _long_enough(lined: Lined) -> bool:
    return len(lined.losses) >= times_needed(lined.overlap)
