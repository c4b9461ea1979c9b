"""The TFT takes a few steps on real bars, and is scored."""

import math

import pytest

from tests.support.training import result
from trainshed.cli.main import run
from trainshed.config.overrides import write


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("nq_1m_databento", ["data.resample=15m"]),
        ("glbx-mdp3-20100606-20250924.ohlcv-1d.dbn.zst", []),
        ("USA500IDXUSD_H1.csv", []),
        ("stocknet_daily", []),
    ],
)
def test_the_tft_trains(real_data, tmp_path, name, words):
    places = [f"data.path={write(real_data / 'bars' / name)}", f"run_dir={write(tmp_path / 'run')}"]
    assert run(["train", "model=tft", "debug=fast", "data.horizon=1", *places, *words]) == 0
    assert 0 < result(tmp_path / "run")["metrics"]["test/pinball"] < math.inf
