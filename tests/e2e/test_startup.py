"""What a real run has imported by its first step, which decides how long the user waits."""

import json
import subprocess
import sys

from tests.support.training import NO_MLFLOW, ROOT, TINY, callback

NOT_FOR_TRAINING = {"arch", "matplotlib", "pandas", "scipy", "sklearn", "transformers", "mlflow"}
OF_TORCHMETRICS = {"matplotlib", "scipy", "transformers"}  # which Lightning imports
COMMAND = """
import sys
from trainshed.cli.main import run
code = run(sys.argv[1:])
print("loaded:", *sys.modules)
sys.exit(code)
"""


def test_the_first_step_needs_little_and_a_callback_can_use_torchmetrics(tmp_path):
    words = ["train", "model=tft", *TINY, NO_MLFLOW, *callback("Measure", file=tmp_path / "seen")]
    done = subprocess.run(
        [sys.executable, "-c", COMMAND, *words], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 143, done.stdout + done.stderr
    supervisor = set(done.stdout.partition("loaded:")[2].split())
    assert "hydra" in supervisor
    assert supervisor & {*NOT_FOR_TRAINING, "torch", "numpy", "polars", "rich", "optuna"} == set()

    seen = json.loads((tmp_path / "seen").read_text())
    assert "lightning" in seen["modules"]
    assert {*seen["modules"]} & (NOT_FOR_TRAINING - OF_TORCHMETRICS) == set()
    assert (seen["logged"], seen["plot"]) == ({"accuracy": 0.75, "mean": 2}, "Figure")
