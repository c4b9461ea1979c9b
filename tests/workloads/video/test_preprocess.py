"""`trainshed preprocess data=video`, from the command to the files that it leaves."""

import json
import os
import re
import shutil

import polars as pl
import pyarrow.parquet as pq
import pytest

from tests.support.remote_files import served
from tests.support.training import HERE, ROOT, result, status
from tests.support.videos import (
    SMALL,
    array,
    counting,
    numbers,
    preprocess,
    rows,
    shard_files,
    skipped,
    write_video,
)
from trainshed.cli.main import run
from trainshed.runs.events import Progress
from trainshed.supervisor.console import describe
from trainshed.workloads.video.source import VideoSource


def test_shards_hold_the_usable_clips_in_order(tmp_path, clips):
    folder = tmp_path / "run"
    with served(clips) as url:
        assert preprocess(folder, f"data.path={url}") == 0
    files, written = shard_files(folder), rows(folder)
    assert [pq.read_metadata(file).num_rows for file in files] == [8, 4]
    assert pq.read_metadata(files[0]).row_group(0).column(0).compression == "ZSTD"
    usable = [i for i in range(15) if i % 5 != 4]
    assert [numbers(array(row, "video")) for row in written] == [
        list(range(i, i + 9)) for i in usable
    ]
    assert pl.read_parquet(folder / "shards").drop("video_bytes").row(4, named=True) == {
        "id": "clip5",
        "file_name": "clip5.mp4",
        "caption": "number 5",
        "media_type": "video",
        "width": 48,
        "height": 32,
        "num_frames": 9,
        "duration_sec": 0.5625,
        "fps": 16.0,
        "video_shape": [9, 32, 48, 3],
        "video_dtype": "uint8",
    }
    assert [(each["entry"], each["reason"]) for each in skipped(folder)] == [
        (entry, "too short") for entry in ("5", "10", "15")
    ]
    assert result(folder)["metrics"]["clips/written"] == 12
    assert (status(folder)["step"], status(folder)["total_steps"]) == (15, 15)


def test_odd_names_and_captions_stay_text(tmp_path):
    names = ["<b>&'\".mp4", "-y a\nb.mp4", "concat:%03d?.mp4", "猫.mp4", os.fsdecode(b"\xff.mp4")]
    good = write_video(tmp_path / "good.mp4", counting(10))
    for name in names:
        shutil.copy(good, tmp_path / name)
    (tmp_path / "=<i>.mp4").write_text("<html>Not found</html>")
    entries = [{"path": name, "cap": "<script>\ud83d"} for name in (*names, "=<i>.mp4", names[0])]
    (tmp_path / "videos2caption.json").write_text(json.dumps(entries))
    folder = tmp_path / "run"
    assert preprocess(folder, f"data.path={tmp_path}") == 0
    assert [row["file_name"] for row in rows(folder)] == [*names[:4], "\\udcff.mp4"]
    reasons = {each["file_name"]: each["reason"] for each in skipped(folder)}
    assert reasons == {"./=<i>.mp4": "broken", names[0]: "duplicate"}
    page = (folder / "report.html").read_text()
    assert page.count("data:image/jpeg") == 5
    assert "&lt;i&gt;.mp4" in page
    assert not re.search("<(script|i)>|<b>&", page)


def test_no_usable_clip_is_a_failure_that_leaves_the_folder_free(tmp_path, clips, capfd):
    folder, path = tmp_path / "run", f"data.path={clips}"
    assert preprocess(folder, path, "data.num_frames=13") == 2
    assert "'clip0.mp4': too short: 0.62 s, which is 10 of 13 frames" in capfd.readouterr().err
    assert (status(folder)["state"], len(skipped(folder))) == ("failed", 15)
    assert preprocess(folder, path) == 0
    assert len(skipped(folder)) == 3


def test_the_sample_says_that_it_is_synthetic_and_the_docs_read_it(tmp_path, monkeypatch):
    folder = tmp_path / "clips"
    assert preprocess(folder, "data.workload_type=i2v") == 0
    assert result(folder)["verdict"].startswith("Wrote 3 of 4 synthetic clips")
    for row in rows(folder):
        assert row["caption"].startswith("Synthetic")
        assert (array(row, "pil_image") == array(row, "video")[0]).all()
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/video.md").read_text(), re.DOTALL)
    exec(example, found := {})
    assert found["frames"].shape == (9, 32, 48, 3)


def test_a_dry_run_writes_nothing(outputs, clips, capfd):
    assert run(["preprocess", *SMALL, "dry_run=true"]) == 0
    assert "commands:" in capfd.readouterr().out
    with served(clips) as url:
        sources = (VideoSource(VideoSource.Config(path=path)) for path in (str(clips), url))
        here, there = (source.prepare(outputs, write=False).fingerprint for source in sources)
    assert here == there
    assert not outputs.exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "data=video"], "trainshed preprocess data=video"),
        (["preprocess", "data=video", "data.num_frames=1000"], "the limit is 1,024 MB"),
    ],
)
def test_mistakes_exit_2(capfd, words, message):
    assert run([*words, *HERE]) == 2
    assert message in capfd.readouterr().err


def test_a_missing_extra_names_its_command(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("trainshed.errors.find_spec", lambda name: name != "av")
    assert preprocess(tmp_path / "run") == 2
    assert "pip install '.[vision]'" in capfd.readouterr().err


def test_progress_without_epochs_is_a_count():
    assert describe(Progress(1200, 5000, 0, 0, None, 61)) == "1,200/5,000 done  ETA 0:01:01"
