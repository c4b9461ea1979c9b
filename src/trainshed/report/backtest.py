"""A backtest's part of the report: equity, drawdown, positions, and each symbol's figures."""

from datetime import datetime

import numpy as np

from trainshed.market.backtest.ledger import Ledger, baselines, drawdowns, figures
from trainshed.market.backtest.verdict import NAMES, Backtest, notes
from trainshed.report.content import Line, Lines, Role, Section, Table
from trainshed.report.text import metric_table
from trainshed.tables.arrays import Floats, Ints

LEGEND = (
    "For an equal-weight portfolio. Returns and drawdown are shares of a fixed capital over the "
    "whole split. Sharpe (net, with its 95% interval) and turnover are annual. Break-even is the "
    "cost of a side at which the net return would be zero."
)
_MOST_POINTS, _MOST_POSITIONS = 1000, 200
_MOST_SYMBOLS = 200


def sections(test: Backtest) -> list[Section]:
    return [_equity(test), _positions(test), *_symbols(test)]


def overview(test: Backtest, rule: str) -> Section:
    """For a report whose main table is about something else."""
    table = _table("test split", {test.model: test.ours} | test.theirs)
    text = " ".join([rule, *notes(test), LEGEND])
    return Section(name="backtest", title="Backtest", text=text, table=table)


def _equity(test: Backtest) -> Section:
    tape, others = test.ledger.tape, baselines(test.ledger.tape)
    books: list[tuple[str, Role, Ledger]] = [
        (test.model, "model", test.ledger),
        (NAMES["buy_and_hold"], "opponent", others["buy_and_hold"]),
        (NAMES["momentum"], "other", others["momentum"]),
    ]
    times, starts, ends = _blocks(test.ledger, _MOST_POINTS)
    equity, depth = [], []
    for label, role, ledger in books:
        returns = tape.by_time(ledger.net)
        deepest = np.maximum.reduceat(drawdowns(returns), starts)
        equity.append(Line(label=label, role=role, y=returns.cumsum()[ends].tolist()))
        depth.append(Line(label=label, role=role, y=(-deepest).tolist()))
    gross = tape.by_time(test.ledger.gross).cumsum()[ends]
    equity.append(Line(label=f"{test.model} before costs", y=gross.tolist()))
    return Section(
        name="equity",
        title="Equity and drawdown",
        text="Each order is filled at the open after the close that it saw. Returns are added "
        "up, not compounded.",
        charts=[
            Lines(title="Net return", x=times, lines=equity, percent=True, level=0),
            Lines(title="Drawdown", x=times, lines=depth, percent=True),
        ],
    )


def _positions(test: Backtest) -> Section:
    ledger = test.ledger
    times, starts, ends = _blocks(ledger, _MOST_POSITIONS)
    held: Floats = np.add.reduceat(ledger.tape.by_time(ledger.position), starts)
    line = Line(label=test.model, role="model", y=(held / (ends - starts + 1)).tolist())
    short, flat, long = (np.mean(ledger.position == each) for each in (-1, 0, 1))
    text = f"Long on {long:.0%} of the bars, flat on {flat:.0%} and short on {short:.0%}."
    if ends[0]:
        text += f" Each point is the mean of {ends[0] + 1:,} bars."
    chart = Lines(title="Net position, as a share of the capital", x=times, lines=[line], level=0)
    return Section(name="positions", title="Positions", text=text, charts=[chart])


def _symbols(test: Backtest) -> list[Section]:
    if len(test.ledger.tape.symbols) == 1:
        return []
    rows = {}
    for name, ledger in list(test.ledger.by_symbol())[:_MOST_SYMBOLS]:
        others = baselines(ledger.tape)
        theirs = {each: others[each].net_return for each in ("buy_and_hold", "momentum")}
        rows[name] = figures(ledger) | theirs
    text = "Each on its own capital. Among many symbols, some look good by chance."
    if len(test.ledger.tape.symbols) > _MOST_SYMBOLS:
        text += f" These are the first {_MOST_SYMBOLS}; backtest.parquet has all."
    table = _table("symbol", rows)
    return [Section(name="backtest_symbols", title="Backtest by symbol", text=text, table=table)]


def _table(corner: str, rows: dict[str, dict[str, float]]) -> Table:
    keys = max(rows.values(), key=len)  # a book that stays flat lacks some figures
    return metric_table(corner, rows.items(), keys)


def _blocks(ledger: Ledger, most: int) -> tuple[list[datetime], Ints, Ints]:
    """Few enough runs of times to draw: each one's last time, and its first and last index."""
    times = ledger.tape.steps["time"].unique().sort().dt.replace_time_zone(None)
    starts = np.arange(0, len(times), len(times) // most + 1)
    ends = np.append(starts[1:], len(times)) - 1
    return times.gather(ends).to_list(), starts, ends
