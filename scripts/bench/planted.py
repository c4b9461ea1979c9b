"""The three forecasters, at their default sizes, on a planted signal and on a random walk.

Run from the repository's root: python -m scripts.bench.planted
"""

import contextlib
import io
import os
import tempfile
from pathlib import Path

import trainshed
from tests.support.contests import planted_bars

BARS = 6000
# The echo comes from six bars back, where the boosted trees do not look.
MARKETS = {"planted signal": 0.3, "random walk": 0.0}
SETTINGS = {
    "data.context": 8,
    "data.horizon": 1,
    "hardware.threads": 1,
    "launcher.in_process": True,
    "mlflow.enabled": False,
}


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRAINSHED_OUTPUTS"] = folder
        for market, strength in MARKETS.items():
            planted_bars(BARS, strength, lag=6).write_parquet(path := Path(folder, "bars.parquet"))
            for model in ("cfc", "mamba2", "tft"):
                with contextlib.redirect_stdout(io.StringIO()):
                    run = trainshed.train(SETTINGS | {"data.path": str(path)}, model=model)
                print(f"{market}: {run.result['verdict']}", flush=True)


if __name__ == "__main__":
    main()
