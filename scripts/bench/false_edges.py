"""How often the backtest's verdict claims an edge for simulated rules, with and without skill.

Run from the repository's root: python -m scripts.bench.false_edges
"""

from tests.support.markets import RULES, simulated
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


def main():
    print(f"{'no skill':<36}" + "".join(f"{rule:>13}" for rule in RULES))
    for market in MARKETS:
        name = ", ".join(f"{key} {value:g}" for key, value in market.items())
        print(f"{name:<36}" + "".join(f"{claims(rule, **market):>13.1%}" for rule in RULES))
    for skill in (1.0, 2.0, 3.0):
        print(f"skill {skill:g}, 750 days: {claims('random', skill=skill):.1%}")


if __name__ == "__main__":
    main()
