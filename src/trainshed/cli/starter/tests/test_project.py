import json
import subprocess
import sys
from pathlib import Path


def test_it_learns_the_spirals(tmp_path: Path) -> None:
    command = [sys.executable, "-m", "trainshed", "train", "--config-dir", "conf"]
    command += ["model=mine", "data=mine", "epochs=10", "mlflow.enabled=false"]
    subprocess.run([*command, f"run_dir={tmp_path}"], cwd=Path(__file__).parents[1], check=True)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["metrics"]["test/acc"] > 0.85
