"""Links, globs and `..` lead to the same files inside a container."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.needs import require
from tests.support.projects import fill
from trainshed.errors import UserError
from trainshed.launchers.docker.mounts import FEW_MOUNTS, MOST_LINKS, mounts_for


@pytest.fixture
def tree(tmp_path):
    for name in ("disk/store/a.csv", "disk/b.csv", "disk/private.txt", "far/c.csv", "own/m.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    links = {
        "data": "disk/store",
        "disk/store/b.csv": "../b.csv",
        "disk/store/more": tmp_path / "far",
        "disk/store/broken.csv": "nowhere",
        "far/back": "../disk/store",
        "own/data": tmp_path / "data",
        "own/system": "/usr",
    }
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    (tmp_path / "project").mkdir()
    return tmp_path


def inside(mounts, *command):
    words = ["bwrap", "--tmpfs", "/tmp"]
    for path in ("/usr", "/bin", "/lib", "/lib64"):
        words += ["--ro-bind-try", path, path]
    for mount in mounts:
        bind = ["--bind" if mount.writable else "--ro-bind", mount.source]
        words += [*(bind if mount.source else ["--tmpfs"]), mount.target]
    return subprocess.run([*words, *command], capture_output=True, text=True, check=False)


@pytest.mark.service
@pytest.mark.parametrize("code", [[], ["own"]])
@pytest.mark.parametrize(
    ("named", "read"),
    [
        ("data", ["data/a.csv", "data/b.csv", "data/more/c.csv"]),
        ("data/b.csv", ["data/b.csv"]),
        ("data/*.csv", ["data/a.csv", "data/b.csv"]),
        ("disk/store/*/c.csv", ["disk/store/more/c.csv"]),
        ("own/data", ["own/data/a.csv", "own/data/b.csv", "own/data/more/c.csv"]),
        ("project/../far/c.csv", ["project/../far/c.csv"]),
        ("data/../b.csv", ["data/../b.csv"]),
    ],
)
def test_a_path_reads_the_same_inside(tree, named, read, code):
    require(shutil.which("bwrap"), "no bubblewrap")
    mounts = mounts_for([], [f"{tree}/{named}"], {tree / name: ["m.py"] for name in code})
    done = inside(mounts, "cat", *(tree / name for name in read))
    assert (done.stdout, done.stderr) == ("".join((tree / name).read_text() for name in read), "")
    assert inside(mounts, "cat", tree / "disk/private.txt").returncode
    assert "Read-only" in inside(mounts, "touch", tree / read[0]).stderr


def test_outputs_within_the_data_stay_writable_and_nothing_is_mounted_twice(tmp_path):
    (tmp_path / "a.csv").touch()
    run = tmp_path / "run"  # a dry run has not made it
    mounts = mounts_for(
        [run], [str(tmp_path), f"{tmp_path}/a.csv", f"{tmp_path}/*"], {tmp_path: []}
    )
    assert [(mount.target, mount.writable) for mount in mounts] == [(tmp_path, False), (run, True)]


def test_many_links_into_a_store_are_one_mount(tmp_path):
    (data := tmp_path / "data").mkdir()
    for index in range(MOST_LINKS + 1):
        (blob := tmp_path / "store" / str(index) / "blob").parent.mkdir(parents=True)
        blob.touch()
        (data / f"{index}.csv").symlink_to(blob)
    assert [mount.target for mount in mounts_for([], [str(data)])] == [data, tmp_path / "store"]


def test_a_mount_that_would_hide_the_image_is_refused():
    with pytest.raises(UserError, match="cannot mount /:"):
        mounts_for([], [], {Path("/"): []})


@pytest.mark.service
@pytest.mark.parametrize("count", [2, FEW_MOUNTS + 1], ids=["one by one", "with masks"])
@pytest.mark.parametrize("named", ["data", "data/**/*.csv", "link"])
def test_what_lies_beside_the_data_cannot_be_read(tmp_path, count, named):
    require(shutil.which("bwrap"), "no bubblewrap")
    wanted = [*(f"{number}.csv" for number in range(count)), "more/a.csv"]
    others = [".env", ".git/config", "kaggle.json", "more/.pgpass", "secrets/aws.json"]
    others += ["customers.txt"] * ("*" in named)
    fill(tmp_path / "data", dict.fromkeys(wanted, "bars") | dict.fromkeys(others, "private"))
    (tmp_path / "link").symlink_to("data")
    mounts = mounts_for([], [f"{tmp_path}/{named}"])
    assert len(mounts) < 10
    found = inside(mounts, "grep", "-Rhs", ".", tmp_path).stdout.split()
    assert found == ["bars"] * len(wanted)


def test_too_many_mounts_are_refused_with_a_way_out(tmp_path, monkeypatch):
    monkeypatch.setattr("trainshed.launchers.docker.mounts.MOST_MOUNTS", 2)
    fill(tmp_path, {f"{number}.{end}": "" for number in range(3) for end in ("csv", "txt")})
    with pytest.raises(UserError, match="into a folder of their own"):
        mounts_for([], [f"{tmp_path}/*.csv"])
