"""How often the verdict claims an edge on simulated forecasts, with and without a real one.

Run from the repository's root: python -m scripts.bench.false_claims
"""

from tests.support.contests import contest, mixed_cases

CASES = 500
SETTINGS = [
    {"times": 60, "horizon": 5},
    {"times": 750, "horizon": 1},
    {"times": 750, "horizon": 5, "symbols": 20},
    {"times": 1000, "horizon": 96},
    {"times": 250, "horizon": 5, "memory": 0.97},
    {"times": 250, "horizon": 5, "memory": 0.995},
]


def claims(contests):
    return sum(each.outcome == "better" for each in contests) / CASES


def main():
    print(f"{'cases':<48}{'no edge':>10}{'half the error':>16}")
    none, some = (claims(mixed_cases(CASES, edge)) for edge in (0, 0.5))
    print(f"{'mixed':<48}{none:>10.1%}{some:>16.1%}")
    for settings in SETTINGS:
        none, some = (
            claims(contest(seed, edge=edge, **settings) for seed in range(CASES))
            for edge in (0, 0.5)
        )
        name = ", ".join(f"{key} {value}" for key, value in settings.items())
        print(f"{name:<48}{none:>10.1%}{some:>16.1%}")


if __name__ == "__main__":
    main()
