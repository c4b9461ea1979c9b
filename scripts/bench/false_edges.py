"""How often the backtest's verdict claims an edge for simulated rules, with and without skill.

Run from the repository's root: python -m scripts.bench.false_edges [rules | strategies]
"""

import sys

from tests.support.markets import FORECASTS, RULES, STRATEGIES, simulated, strategy, universe
from trainshed.market.backtest.verdict import Backtest

CASES = 500
MARKETS = [
    {"days": 60},
    {"days": 750},
    {"days": 750, "drift": 2.0},
    {"days": 750, "drift": 1.5, "symbols": 40},
]


def claims(rule, **market):
    tests = (Backtest(rule, simulated(seed, rule, **market)) for seed in range(CASES))
    return sum(test.outcome == "better" for test in tests) / CASES


def strategy_claims(kind, skill=0.0, cases=CASES):
    strategies, counts = {name: strategy(name) for name in STRATEGIES}, dict.fromkeys(STRATEGIES, 0)
    for seed in range(cases):
        tape, forecast = universe(seed, kind, skill=skill)
        for name, each in strategies.items():
            counts[name] += Backtest(name, each.trade(tape, forecast)).outcome == "better"
    return "".join(f"{count / cases:>13.1%}" for count in counts.values())


def strategies():
    print(f"{'forecast':<36}" + "".join(f"{name:>13}" for name in STRATEGIES))
    for kind in FORECASTS:
        print(f"{kind + ', no skill':<36}{strategy_claims(kind)}", flush=True)
    print(f"{'noise, IC 0.05, 100 cases':<36}{strategy_claims('noise', 0.05, 100)}")


def rules():
    print(f"{'no skill':<36}" + "".join(f"{rule:>13}" for rule in RULES))
    for market in MARKETS:
        name = ", ".join(f"{key} {value:g}" for key, value in market.items())
        print(f"{name:<36}" + "".join(f"{claims(rule, **market):>13.1%}" for rule in RULES))
    for skill in (1.0, 2.0, 3.0):
        print(f"skill {skill:g}, 750 days: {claims('random', skill=skill):.1%}")


if __name__ == "__main__":
    for table in (rules, strategies):
        if sys.argv[1:] in ([], [table.__name__]):
            table()
