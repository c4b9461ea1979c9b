"""Time and peak memory of `preprocess data=video`, for ever more copies of one clip.

python scripts/bench/video.py CLIP [KEY=VALUE ...] [--clips 3 24]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(clip: Path, copies: int, overrides: list[str], folder: Path) -> str:
    (clips := folder / "clips").mkdir()
    for index in range(copies):
        (clips / f"{index}{clip.suffix}").symlink_to(clip.absolute())
    words = ["data=video", f"data.path={clips}", f"run_dir={folder / 'run'}", *overrides]
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "trainshed", "preprocess", *words],
        env=os.environ | {"TRAINSHED_OUTPUTS": str(folder)},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)  # the peak is that of the largest process
    wall = time.perf_counter() - start
    if status:
        sys.exit("preprocessing failed")
    metrics = json.loads((folder / "run" / "result.json").read_text())["metrics"]
    return (
        f"{metrics['clips/written']:>6,} clips: {wall:6.1f} s "
        f"({usage.ru_utime + usage.ru_stime:5.1f} s of CPU), "
        f"peak {usage.ru_maxrss * 1024 / 1e6:,.0f} MB, "
        f"wrote {metrics['shards/bytes'] / 1e6:,.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--clips", type=int, nargs="+", default=[3, 24])
    options = parser.parse_intermixed_args()
    for copies in options.clips:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(options.clip, copies, options.overrides, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
