"""That the benchmark runs, not what it finds."""

import json
import subprocess

import pytest

from tests.support.training import ROOT


def test_a_case_gives_one_line_of_json():
    command = [ROOT / "scripts/bench/run", "cfc", "--json", "--seconds", "0.1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    line = json.loads(done.stdout)
    assert line["name"] == "cfc"
    assert line["ratio"] == pytest.approx(line["ours"] / line["peer"], rel=1e-3)
