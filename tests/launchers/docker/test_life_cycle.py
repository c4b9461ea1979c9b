"""The real client, and a stand-in engine whose containers run the worker in a sandbox."""

import shutil

import pytest

from tests.support.needs import require
from tests.support.training import (
    NO_MLFLOW,
    TOY,
    all_gone,
    assert_same_run,
    attempts,
    callback,
    checkpoint,
    result,
    started,
    status,
    toy,
    wait_for,
)
from trainshed.cli.main import run
from trainshed.config.overrides import write

pytestmark = pytest.mark.service


@pytest.fixture(autouse=True)
def sandboxed(engine):
    require(shutil.which("bwrap"), "no bubblewrap")
    engine.sandboxed = True


def train(folder, *words):
    own = ["launcher=docker", "epochs=3", f"run_dir={write(folder)}"]
    return ["train", *TOY, NO_MLFLOW, *own, *words]


def test_kill_9_ends_the_container_and_the_run_resumes_to_the_same_weights(engine, tmp_path):
    folder, data = tmp_path / "-a, \"b\": $(c) 'd'", tmp_path / "seed, $(1).txt"
    data.write_text("7")
    flag, path = folder / "flag", f"data.path={write(data)}"
    with started(*train(folder, path, *callback("Pause", step=13, flag=flag))) as process:
        wait_for(flag.exists, process)
        inside = engine.runs[0].processes()
        process.kill()
    wait_for(lambda: all_gone(inside) and not engine.containers, seconds=60)

    assert run(["resume", str(folder), "callbacks.Pause=null"]) == 0
    assert [attempt["packages"]["image"].split()[0] for attempt in attempts(folder)] == [
        "trainshed"
    ] * 2
    toy(tmp_path / "reference", path)
    assert_same_run(folder, tmp_path / "reference")


def test_a_detached_run_of_two_ranks_stops_with_a_checkpoint(engine, folder):
    flag = folder / "flag"
    words = ["hardware.devices=2", "detach=true", *callback("Pause", step=13, flag=flag)]
    assert run(train(folder, *words)) == 0
    try:
        wait_for(lambda: flag.exists() or status(folder)["state"] == "failed")
    finally:
        assert run(["stop", str(folder)]) == 0
    assert (status(folder)["state"], checkpoint(folder)["trainshed"]["step"]) == ("stopped", 13)
    assert "Traceback" not in (folder / "train.log").read_text()
    assert engine.containers == {}
    assert [c.request["Cmd"][-1] for c in engine.created].count("--check") == 1


def test_the_image_checks_a_detached_runs_config(folder, capsys):
    assert run(train(folder, "detach=true", "model.width=wide")) == 2
    assert "model.width=wide" in capsys.readouterr().err
    assert not folder.exists()


def test_preprocess_reads_linked_files_and_fills_the_cache(folder, tmp_path, outputs):
    days = (f"{2000 + n // 336}-{n // 28 % 12 + 1:02}-{n % 28 + 1:02}" for n in range(900))
    rows = (f"{day},{100 + n % 7},110,90,{100 + n % 5},10" for n, day in enumerate(days))
    (tmp_path / "blob").write_text("\n".join(["date,open,high,low,close,volume", *rows]))
    (data := tmp_path / "data").mkdir()
    (data / "X.csv").symlink_to("../blob")
    assert run(["preprocess", "launcher=docker", f"data.path={data}", f"run_dir={folder}"]) == 0
    assert 900 in result(folder)["data"].values()
    assert [path for path in (outputs / "cache").iterdir() if path.name != "home"]
