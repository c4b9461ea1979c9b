"""Which runs can be ranked together, and their order on validation."""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from trainshed.errors import UserError
from trainshed.market.backtest.performance import sharpe
from trainshed.sweeps.review.entrants import Entrant
from trainshed.sweeps.review.series import shared_losses

By = Literal["auto", "objective", "sharpe"]
T = TypeVar("T")


@dataclass(frozen=True)
class Group:
    """The runs of one setting, which differ in their seeds."""

    scores: dict[Entrant, float]  # lower is better, and the best comes first
    repeats: list[Entrant]  # of a seed that is counted already

    @property
    def runs(self) -> list[Entrant]:
        return list(self.scores)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores.values())

    @property
    def spread(self) -> float | None:
        return statistics.stdev(self.scores.values()) if len(self.scores) > 1 else None

    @property
    def middle(self) -> Entrant:
        """The run that speaks for the group: never the luckier of two."""
        return self.runs[len(self.scores) // 2]


@dataclass(frozen=True)
class Board:
    """Groups that were scored on the same rows in the same units, the best first."""

    groups: list[Group]
    metric: str  # what they are ranked by
    sign: int  # a score times this is that metric
    traded: bool  # whether they are judged as strategies
    trimmed: bool  # whether scores leave out rows that only some runs have

    @property
    def winner(self) -> Group:
        return self.groups[0]

    @property
    def runs(self) -> list[Entrant]:
        return [run for group in self.groups for run in (*group.runs, *group.repeats)]


def boards_of(finished: Sequence[Entrant], by: By = "auto") -> list[Board]:
    """The largest first. Objectives of different kinds have only their backtests in common."""
    if by == "sharpe" and (idle := [each for each in finished if not each.returns]):
        raise UserError(
            f"{idle[0].run.shown} has no backtest of its validation split, so it has no Sharpe "
            "ratio to rank by. Agents and forecasters of returns have one."
        )
    boards, rest = [], []
    for runs in partition(finished, lambda each: each.returns and each.returns.traded_on):
        mixed = len({each.kind for each in runs}) > 1
        if runs[0].returns and (by == "sharpe" or (by == "auto" and mixed)):
            boards.append(_by_sharpe(runs))
        else:
            rest += runs
    boards += map(_by_objective, partition(rest, lambda each: each.scored_on))
    return sorted(boards, key=lambda board: -len(board.runs))


def partition(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return list(parts.values())


def _by_sharpe(runs: list[Entrant]) -> Board:
    scores = {
        each: -sharpe(each.returns.daily, each.returns.days_a_year) for each in runs if each.returns
    }
    return Board(_groups(scores), "val/sharpe", -1, traded=True, trimmed=False)


def _by_objective(runs: list[Entrant]) -> Board:
    shared = shared_losses(runs)
    scores = shared or {each: float(each.result["objective"]) for each in runs}
    traded = all(each.returns and each.returns.traded_on == each.scored_on for each in runs)
    return Board(_groups(scores), *_metric(runs), traded=traded, trimmed=bool(shared))


def _metric(runs: list[Entrant]) -> tuple[str, int]:
    """The validation metric that the objective is, or is the negative of; `val/loss` says least."""
    for key in sorted(runs[0].kind, key=lambda key: (key == "val/loss", key)):
        for sign in (1, -1):
            if all(_close(each.metrics("val").get(key), sign, each.objective) for each in runs):
                return key, sign
    return "objective", 1


def _close(value: float | None, sign: int, objective: float | None) -> bool:
    if value is None or objective is None:
        return False
    return abs(sign * value - objective) <= 1e-6 * abs(objective)


def _groups(scores: dict[Entrant, float]) -> list[Group]:
    groups = []
    for runs in partition(scores, _setting):
        seeds = partition(runs, lambda each: each.tree["seed"])
        counted = sorted((same[0] for same in seeds), key=scores.__getitem__)
        repeats = [each for same in seeds for each in same[1:]]
        groups.append(Group({each: scores[each] for each in counted}, repeats))
    return sorted(groups, key=lambda group: group.mean)


def _setting(run: Entrant) -> str:
    return text_of([run.settings, run.data and run.data.fingerprint])


def text_of(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
