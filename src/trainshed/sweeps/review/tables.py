"""The tables that the text and the page share."""

import statistics
from collections.abc import Iterable, Mapping, Sequence

from trainshed.report.content import Table
from trainshed.report.numbers import figure, heading
from trainshed.sweeps.review.boards import Board
from trainshed.sweeps.review.entrants import Entrant
from trainshed.sweeps.review.naming import rounded, varied, written
from trainshed.sweeps.review.standings import Standing
from trainshed.sweeps.review.verdict import MOST_TO_TELL_APART

Figures = Mapping[str, float | None]
_MOST_TEST_COLUMNS = 4  # leaderboard.csv has all
_BOUNDS = ("_low", "_high")  # the mean of the seeds' intervals is no interval


def ranking(standing: Standing, *, all_tests: bool) -> Table:
    board, tied = standing.board, standing.verdict.tied
    groups, metric = board.groups, board.metric
    columns = {"rank": [f"{rank}" for rank in range(1, len(groups) + 1)]}
    for index in (index for index, ties in enumerate(tied) if ties and sum(tied) > 1):
        columns["rank"][index] += " ="
    settings = varied(board) or {"model": [group.middle.result["model"] for group in groups]}
    for key, values in settings.items():
        columns[key] = ["-" if value is None else written(rounded(value)) for value in values]
    columns["seeds"] = [str(len(group.runs)) for group in groups]
    columns[metric] = _distinct([board.sign * group.mean for group in groups], metric)
    if any(group.spread is not None for group in groups):
        columns["spread"] = [_spread(group.spread, metric) for group in groups]
    more = [key for key in _shared(board, "val") if key not in (metric, "val/loss")]
    if all_tests:
        more += [k for k in _shared(board, "test") if not k.endswith(_BOUNDS)][:_MOST_TEST_COLUMNS]
    for key in more:
        seeds = ([run.result["metrics"][key] for run in group.runs] for group in groups)
        columns[key] = [figure(_mean(each), key) for each in seeds]
    return Table(columns=list(columns), rows=list(zip(*columns.values(), strict=True)))


def legend(standing: Standing) -> str:
    board, tied = standing.board, standing.verdict.tied
    text = (
        f"Ranked on validation by {board.metric}; {'lower' if board.sign > 0 else 'higher'} wins."
    )
    if any(group.spread is not None for group in board.groups):
        text += " Figures are means over seeds, and the spread is their standard deviation."
    among = f" of the first {MOST_TO_TELL_APART}" if len(board.groups) > len(tied) else ""
    if sum(tied) > 1:
        text += f" Validation cannot tell those{among} with a = from the best."
    elif tied and tied[0]:
        text += " The first leads the others by more than the noise of the validation data."
    return " ".join([text, *standing.caveats])


def winners_test(board: Board) -> Table:
    """The mean of the winner's seeds, then the baselines."""
    runs = board.winner.runs
    ours, theirs = [_test(run, board)[0] for run in runs], _test(board.winner.middle, board)[1]
    keys = [key for key in ours[0] if all(key in each for each in ours)]
    if len(runs) > 1:
        keys = [key for key in keys if not key.endswith(_BOUNDS)]
    values = {key: [each[key] for each in ours] for key in keys}
    rows = [[runs[0].result["model"], *(figure(_mean(values[key]), key) for key in keys)]]
    if len(runs) > 1:
        rows.append(["  spread", *(_spread(_deviation(values[key]), key) for key in keys)])
    rows += [[name, *(figure(each.get(key), key) for key in keys)] for name, each in theirs.items()]
    return Table(columns=["test split", *map(heading, keys)], rows=rows)


def not_ranked(runs: Sequence[Entrant]) -> Table:
    rows = [[run.name, run.state, run.error.partition("\n")[0]] for run in runs]
    return Table(columns=["not ranked", "state", "error"], rows=rows, text=True)


def _test(run: Entrant, board: Board) -> tuple[Figures, Mapping[str, Figures]]:
    if board.traded and (backtest := run.details.get("backtest")):
        return backtest["metrics"], backtest["baselines"]
    return run.metrics("test"), run.result.get("baselines", {})


def _shared(board: Board, split: str) -> list[str]:
    first, *others = (run.metrics(split) for run in board.runs)
    return [key for key in first if all(key in each for each in others)]


def _distinct(values: list[float], metric: str) -> list[str]:
    """With more digits, if neighbours would look equal."""
    shown = [figure(value, metric) for value in values]
    if len(set(shown)) < len(set(values)) and "%" not in shown[0]:
        return [f"{value:#.6g}" for value in values]
    return shown


def _spread(value: float | None, metric: str) -> str:
    shown = figure(value, metric).lstrip("+")
    return f"{value:.2g}" if value is not None and shown == figure(value) else shown


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _deviation(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.stdev(known) if len(known) > 1 else None
