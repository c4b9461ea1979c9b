"""Markets whose best trading rule is known, and tapes to backtest on."""

from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import yaml

from trainshed.config.catalog import choices
from trainshed.config.strategy import StrategyPart
from trainshed.market.backtest.ledger import POSITIONS, Ledger, follow
from trainshed.market.backtest.portfolio import Strategy
from trainshed.market.backtest.tape import MOMENTUM_BARS, Tape, decision_rows, tape_of

VOLATILITY, GAP, FEE = 0.01, 0.002, 5e-4


def weekdays(count, start=date(2000, 1, 3)):
    days = np.busday_offset(start, np.arange(count))
    return pl.Series("time", days).cast(pl.Datetime("ns"))


def bars(opens, closes, symbol="AAA", **more):
    opens, closes = np.asarray(opens, float), np.asarray(closes, float)
    prices = {"high": np.maximum(opens, closes) * 1.001, "low": np.minimum(opens, closes) * 0.999}
    columns = {"symbol": symbol, "time": weekdays(len(opens)), "open": opens, "close": closes}
    return pl.DataFrame(columns | prices | more)


def planted(seed, signal=0.3, days=5000, symbols=4):
    """A bar's return from open to close is `signal` times that of the bar before, plus noise.

    With no signal it is a random walk, in which no position has an expected gain.
    """
    rng, frames = np.random.default_rng(seed), []
    for index in range(symbols):
        inside = rng.normal(0, VOLATILITY * np.sqrt(1 - signal**2), days)
        for t in range(1, days):
            inside[t] += signal * inside[t - 1]
        closes = 100 * np.cumprod((1 + inside) * (1 + rng.normal(0, GAP, days)))
        frames.append(bars(closes / (1 + inside), closes, f"S{index}"))
    return pl.concat(frames)


def best_rule(panel, split, signal=0.3):
    """The causal rule with the highest expected net return on `planted`, by value iteration."""
    grid, position = np.linspace(-5, 5, 401) * VOLATILITY, np.array(POSITIONS)
    odds = np.exp(-0.5 * ((grid - signal * grid[:, None]) / VOLATILITY) ** 2 / (1 - signal**2))
    odds /= odds.sum(axis=1, keepdims=True)
    # [last return, held, action]
    reward = signal * grid[:, None, None] * position - FEE * np.abs(position - position[:, None])
    value = np.zeros((len(grid), len(position)))
    for _ in range(50):
        worth = reward + (odds @ value)[:, None, :]
        value = worth.max(axis=2)
    tape, rows = tape_of(panel, split), decision_rows(panel, split)
    seen = panel.prices.close[rows] / panel.prices.open[rows] - 1
    nearest = np.abs(seen[:, None] - grid).argmin(axis=1)
    return Ledger(tape, follow(worth.argmax(axis=2)[nearest], tape.first))


def tape(moves, fee=FEE):
    """One step a weekday, from moves [symbols, days]."""
    moves = np.atleast_2d(moves)
    symbols, days = moves.shape
    last = np.tile(np.arange(days) == days - 1, symbols)
    totals = np.pad(moves, ((0, 0), (MOMENTUM_BARS + 1, 0))).cumsum(axis=1)
    times = weekdays(days)[np.tile(np.arange(days), symbols)]
    steps = {
        "symbol": np.repeat([f"S{index:02}" for index in range(symbols)], days),
        "time": times,
        "day": times.dt.date(),
        "move": moves.ravel(),
        "fee": np.full(moves.size, fee),
        "fee_seen": np.full(moves.size, fee),
        "roll": False,
        "can_buy": True,
        "can_sell": True,
        "last": last,
        "trend": np.sign(totals[:, MOMENTUM_BARS:-1] - totals[:, :days]).ravel(),
        "stale": False,
    }
    return Tape(pl.DataFrame(steps), 252, f"{1e4 * fee:g} bp")


RULES = ("long", "random", "mostly_long", "rare", "trend", "contrarian", "buy_the_dip", "laggards")


def simulated(seed, rule, days=750, symbols=1, drift=0.0, skill=0.0):
    """A free backtest of a causal rule, on fat-tailed moves whose volatility clusters.

    `drift` is the market's annual Sharpe ratio. `skill` is the one that the rule's positions
    add to the moves; with 0 the rule has no edge, and without costs it is hardest to tell.
    """
    rng = np.random.default_rng(seed)
    mood = np.convolve(rng.normal(0, 0.1, days + 99), 0.97 ** np.arange(100), "valid")
    shocks = rng.standard_t(4, (symbols + 1, days)) / 2  # half of the variance is shared
    noise = VOLATILITY * np.exp(mood - 0.17) * (shocks[0] + shocks[1:])
    moves = noise + VOLATILITY * drift / np.sqrt(252)
    position = _positions(rule, np.pad(noise, ((0, 0), (1, 0)))[:, :-1].cumsum(axis=1), rng)
    moves += VOLATILITY * skill / np.sqrt(252) * position
    return Ledger(tape(moves, fee=0.0), position.ravel().astype(float))


def _positions(rule, price, rng):
    """`price` [symbols, days] is as it stood before each move."""
    if rule == "laggards":
        return price <= 0
    if rule in ("trend", "contrarian", "buy_the_dip"):
        trend = np.sign(price - np.pad(price, ((0, 0), (50, 0)))[:, :-50])
        return {"trend": trend, "contrarian": -trend, "buy_the_dip": trend <= 0}[rule]
    odds = {
        "long": [0, 0, 1],
        "random": [0.4, 0.2, 0.4],
        "mostly_long": [0.05, 0.15, 0.8],
        "rare": [0.02, 0.96, 0.02],
    }[rule]
    return rng.choice(POSITIONS, price.shape, p=odds).repeat(5, axis=1)[:, : price.shape[1]]


STRATEGIES = tuple(choices("strategy"))
FORECASTS = ("noise", "slow", "trend", "risky")


def strategy(name, **keys):
    """With the defaults of its YAML."""
    tree = yaml.safe_load(choices("strategy")[name].read_bytes())
    return Strategy(StrategyPart(name=name, **tree | keys))


def universe(seed, kind, days=380, symbols=30, drift=1.5, skill=0.0):
    """A tape without costs, and a forecast of one of the kinds in `FORECASTS` for each step.

    The market rises at a Sharpe ratio of `drift`, with fat tails and volatility that clusters.
    Symbols differ in their beta and their own risk, and a third are listed late or delisted.
    `risky` favours the high betas, which earns more without any skill. `skill` is the
    correlation of the forecast with a symbol's own move.
    """
    rng, shape = np.random.default_rng(seed), (symbols, days)
    mood = np.exp(
        np.convolve(rng.normal(0, 0.1, days + 99), 0.97 ** np.arange(100), "valid") - 0.17
    )
    shocks = mood * rng.standard_t(4, (symbols + 1, days)) / np.sqrt(2)
    beta, risk = rng.uniform(0.5, 1.5, (symbols, 1)), rng.uniform(0.5, 2, (symbols, 1))
    moves = VOLATILITY * (beta * (shocks[0] + drift / np.sqrt(252)) + risk * shocks[1:])
    noise, past = rng.normal(size=shape), pl.DataFrame(moves.T).shift(fill_value=0)
    forecast = {
        "noise": lambda: noise,
        "slow": lambda: _smoothed(pl.DataFrame(noise.T)),
        "trend": lambda: _smoothed(past),
        "risky": lambda: beta + 0.1 * noise,
    }[kind]()
    forecast = forecast / forecast.std()
    moves += VOLATILITY * risk * skill * forecast
    starts, ends = np.zeros((symbols, 1), int), np.full((symbols, 1), days)
    starts[::6], ends[1::6] = (
        rng.integers(1, days, (len(x), 1)) for x in (starts[::6], ends[1::6])
    )
    day, whole = np.arange(days), tape(moves, fee=0.0)
    steps = whole.steps.with_columns(
        last=(day == ends - 1).ravel(),
        volatility=np.sqrt(252 * _smoothed(past.select(pl.all() ** 2))).ravel(),
    )
    listed = ((starts <= day) & (day < ends)).ravel()
    return replace(whole, steps=steps.filter(listed)), FEE * forecast.ravel()[listed]


def _smoothed(by_day):
    return by_day.select(pl.all().ewm_mean(span=40)).to_numpy().T


def by_hand():
    """Seven test bars of a future: a gap (102 to 104), then a roll to a contract 10% dearer.

    Returns the bars, the `data.*` keys and, for `HAND_POSITIONS`, each step's gross and cost.
    """
    opens = [100] * 20 + [100, 104, 103, 101, 110, 121, 132]
    closes = [100] * 20 + [102, 103, 101, 100, 121, 132, 143]
    wiggle = np.r_[np.sin(np.arange(20)), np.zeros(7)]
    frame = bars(opens, closes + wiggle, "ES", contract=["ESH0"] * 24 + ["ESM0"] * 3)
    days = [str(day.date()) for day in frame["time"]]
    costs = {"tick_size": 0.25, "point_value": 50, "ticks": 1, "fee": 2.5}  # 0.3 points a side
    gross, cost = zip(
        (104 / 100 - 1, 0.3 / 100),  # bought at the open, and held through the gap
        (-(103 / 104 - 1), 2 * 0.3 / 104),  # a reversal
        (0, 0.3 / 103),
        (100 / 101 - 1, 0.3 / 101),  # the new contract's open, 110, is the old one's 100
        (121 / 110 - 1, 2 * 0.3 / 110),  # rolled
        (132 / 121 - 1, 0),
        (-(143 / 132 - 1), 3 * 0.3 / 132),  # reversed, and bought back at the last close
        strict=True,
    )
    return frame, {"context": 2, "split": [days[12], days[20]], "costs": costs}, gross, cost


HAND_POSITIONS = np.array([1, -1, 0, 1, 1, 1, -1], float)
