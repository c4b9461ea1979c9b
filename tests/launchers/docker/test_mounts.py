"""Links, globs and `..` lead to the same files inside a container."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.needs import require
from trainshed.config.errors import UserError
from trainshed.launchers.docker.mounts import MOST_LINKS, mounts_for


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
    mounts = mounts_for([], [f"{tree}/{named}"], [tree / name for name in code])
    done = inside(mounts, "cat", *(tree / name for name in read))
    assert (done.stdout, done.stderr) == ("".join((tree / name).read_text() for name in read), "")
    assert inside(mounts, "cat", tree / "disk/private.txt").returncode
    assert "Read-only" in inside(mounts, "touch", tree / read[0]).stderr


def test_outputs_within_the_data_stay_writable_and_nothing_is_mounted_twice(tmp_path):
    (tmp_path / "a.csv").touch()
    run = tmp_path / "run"  # a dry run has not made it
    mounts = mounts_for([run], [str(tmp_path), f"{tmp_path}/a.csv", f"{tmp_path}/*"], [tmp_path])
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
        mounts_for([], [], [Path("/")])
