"""A review as plain facts, from which the text, the table and the page are all made."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trainshed.errors import UserError
from trainshed.market.reading.bars import counted
from trainshed.sweeps.review.boards import Board, By, boards_of
from trainshed.sweeps.review.entrants import Entrant, gather
from trainshed.sweeps.review.naming import labels, titles
from trainshed.sweeps.review.repeat import repeat_command
from trainshed.sweeps.review.verdict import Verdict, judge

_DIFFER = "their data, target or split differ, or they measure different things"


@dataclass(frozen=True)
class Standing:
    title: str  # empty if it is the only one
    board: Board
    labels: list[str]
    verdict: Verdict
    caveats: list[str]  # about the ranking

    @cached_property
    def command(self) -> str:
        return repeat_command(self.board.winner)


@dataclass(frozen=True)
class Review:
    standings: list[Standing]
    unranked: list[Entrant]
    remarks: list[str]
    all_tests: bool  # or else only the winner's test figures are shown


def review_of(
    places: Sequence[Path], *, by: By = "auto", apart: bool = False, all_tests: bool = False
) -> Review:
    entry = gather(places)
    unranked = [each for each in entry.entrants if each.objective is None]
    boards = boards_of([each for each in entry.entrants if each.objective is not None], by)
    names = titles(boards) if len(boards) > 1 else [""] * len(boards)
    if len(boards) > 1 and not apart:
        raise UserError(_refusal(boards, names))
    others = [*unranked, *entry.left_out]
    standings = [
        Standing(name, board, labels(board), judge(board, others), _caveats(board))
        for name, board in zip(names, boards, strict=True)
    ]
    return Review(standings, unranked, _remarks(boards, unranked, entry.left_out), all_tests)


def _refusal(boards: list[Board], names: list[str]) -> str:
    lines = [f"These runs cannot be ranked together: {_DIFFER}."]
    for board, name in zip(boards, names, strict=True):
        more = f" and {len(board.runs) - 1:,} more" if len(board.runs) > 1 else ""
        lines.append(f"  {name}: {board.runs[0].run.shown}{more}")
    lines.append("Name the runs of one line, or add --apart to rank each line by itself.")
    return "\n".join([*lines, *_by_sharpe(boards)])


def _by_sharpe(boards: list[Board]) -> list[str]:
    markets = {run.returns and run.returns.traded_on for board in boards for run in board.runs}
    if len(markets) > 1 or None in markets:
        return []
    return ["All trade the same bars at the same costs, so compare --by sharpe ranks them as one."]


def _remarks(boards: list[Board], unranked: list[Entrant], left_out: list[Entrant]) -> list[str]:
    remarks = []
    if not boards:
        prepared = any(each.config and not each.config.model for each in unranked)
        why = "these runs only prepare data" if prepared else "no run has finished with a result"
        remarks.append(f"There is nothing to rank: {why}.")
    if len(boards) > 1:
        remarks.append(
            f"The runs are ranked in {len(boards)} groups, because {_DIFFER}. Each verdict is "
            "about its own group: to pick among them by verdict is to choose on the test split."
        )
        remarks += _by_sharpe(boards)
    if left_out:
        remarks.append(f"The verdict also counts their {counted(len(left_out), 'fellow trial')}.")
    return remarks


def _caveats(board: Board) -> list[str]:
    runs, found = board.runs, []
    if board.trimmed:
        found.append(
            "A longer context has no forecast for the first rows of a series that starts late, "
            "so all are ranked on the rows that all have."
        )
    if len({run.kind for run in runs}) > 1 and board.traded:
        found.append(
            "Forecasters are ranked by their fixed trading rule. Agents choose their best epoch "
            "by this very backtest and forecasters do not, so the ranking favours agents."
        )
    if len({run.data and run.data.fingerprint for run in runs}) > 1:
        found.append("Their inputs or training rows differ, but they are scored on the same rows.")
    if repeats := sum(len(group.repeats) for group in board.groups):
        found.append(f"Left out of the means, as repeats of a seed: {counted(repeats, 'run')}.")
    if board.groups[1:] and all(group.spread is None for group in board.groups):
        found.append("Each has one seed. Sweep seed=0,1,2 to see how much of a lead is the seed's.")
    return found
