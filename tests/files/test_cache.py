import errno
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.support.bar_files import save, walk
from trainshed.files import cache
from trainshed.files.cache import Contents, cached, code_version, locked_entry
from trainshed.market.source import BarsSource
from trainshed.workloads.forecasting.table import TableSource


class Builder:
    def __init__(self):
        self.calls = 0

    def __call__(self):
        self.calls += 1
        return Contents({"a": np.arange(5000.0), "none": np.empty((2, 0))}, {"fact": 1})


def assert_whole(contents):
    np.testing.assert_array_equal(contents.arrays["a"], np.arange(5000.0))
    assert contents.facts == {"fact": 1}


def test_an_entry_is_built_once_for_each_key_and_mapped(tmp_path):
    build = Builder()
    first, second, _ = (cached(tmp_path, key, build, write=True) for key in ("a", "a", "b"))
    assert build.calls == 2
    for contents in (first, second):
        assert_whole(contents)
        assert isinstance(contents.arrays["a"].base, np.memmap)


def test_without_writing_no_file_is_made_but_an_entry_is_used(tmp_path):
    build, folder = Builder(), tmp_path / "cache"
    assert_whole(cached(folder, "a", build, write=False))
    assert not folder.exists()
    cached(folder, "a", build, write=True)
    cached(folder, "a", build, write=False)
    assert build.calls == 2


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("a.npy", lambda data: data[:-8]),
        ("a.npy", lambda data: b""),
        ("a.npy", lambda data: data[:9000] + b"\x01" + data[9001:]),
        ("a.npy", lambda data: data.replace(b"<f8", b"<i8")),
        ("a.npy", lambda data: data.replace(b"'<f8'", b"'|O' ")),
        ("manifest.json", lambda data: data[:20]),
        ("manifest.json", lambda data: data.replace(b'"fact": 1', b'"fact": 2')),
    ],
)
def test_a_damaged_entry_is_rebuilt(tmp_path, caplog, name, damage):
    build = Builder()
    cached(tmp_path, "a", build, write=True)
    (file,) = tmp_path.glob(f"*/{name}")
    file.write_bytes(damage(file.read_bytes()))
    for _ in range(2):
        assert_whole(cached(tmp_path, "a", build, write=True))
    assert build.calls == 2
    assert "damaged" in caplog.text


def test_parallel_trials_build_once(tmp_path):
    build, ready = Builder(), threading.Barrier(4)

    def trial(_):
        ready.wait()
        return cached(tmp_path, "a", build, write=True)

    with ThreadPoolExecutor(4) as pool:
        for contents in pool.map(trial, range(4)):
            assert_whole(contents)
    assert build.calls == 1


KILLED_WHILE_WRITING = """
import os, signal, sys, pathlib, numpy
from trainshed.files import cache
cache._checksum = lambda array: os.kill(os.getpid(), signal.SIGKILL)
contents = cache.Contents({"a": numpy.zeros(9)}, {})
cache.cached(pathlib.Path(sys.argv[1]), "a", lambda: contents, write=True)
"""


def test_a_kill_while_writing_leaves_neither_an_entry_nor_a_lock(tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert list(tmp_path.glob("*.partial/a.npy"))
    assert_whole(cached(tmp_path, "a", Builder(), write=True))
    assert not list(tmp_path.glob("*.partial"))


def test_a_full_disk_costs_only_the_cache(tmp_path, monkeypatch, caplog):
    def full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "save", full)
    assert_whole(cached(tmp_path, "a", Builder(), write=True))
    assert "No space left" in caplog.text
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_a_cache_that_cannot_be_made_is_done_without(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert_whole(cached(tmp_path / "file" / "cache", "a", Builder(), write=True))
    assert "Could not cache" in caplog.text


def test_entries_that_nothing_starts_from_go_when_another_is_built(tmp_path):
    build = Builder()
    forgotten, _ = (cached(tmp_path, key, build, write=True) for key in ("forgotten", "used"))
    for entry in tmp_path.iterdir():
        os.utime(entry, (0, 0))
    for key in ("used", "new", "used"):
        cached(tmp_path, key, build, write=True)
    assert build.calls == 3
    assert len(list(tmp_path.glob("panel-*/"))) == 2
    assert_whole(forgotten)


HOLDER = """
import pathlib, sys
from trainshed.files.cache import locked_entry
with locked_entry(pathlib.Path(sys.argv[1]), evict="clips-*"):
    pass
print(flush=True)
sys.stdin.read()
"""


def test_eviction_spares_what_a_process_holds_and_other_kinds(tmp_path):
    def make_another(name):
        for entry in tmp_path.glob("*/"):
            os.utime(entry, (0, 0))
        with locked_entry(tmp_path / name, evict="clips-*"):
            return {entry.name for entry in tmp_path.glob("*/")}

    with locked_entry(tmp_path / "corpus-1", evict=None):
        (tmp_path / "clips-old").mkdir()
    command = [sys.executable, "-c", HOLDER, tmp_path / "clips-busy"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert make_another("clips-1") == {"corpus-1", "clips-busy", "clips-1"}
    assert make_another("clips-2") == {"corpus-1", "clips-1", "clips-2"}


def test_a_pattern_for_the_code_cannot_match_nothing(tmp_path):
    assert code_version("files/*.py") != code_version("files/*.py", "tables/*.py")
    with pytest.raises(LookupError, match="moved"):
        cached(tmp_path, "a", Builder(), write=False, code=["moved/*.py"])


@pytest.mark.parametrize("source", [BarsSource, TableSource])
def test_the_key_covers_the_code_that_prepares_data(source, tmp_path, monkeypatch):
    patterns, called = [], set()
    monkeypatch.setattr(cache, "code_version", lambda *given: patterns.extend(given))
    save(tmp_path / "X.csv", walk(400))
    preparing = source(source.Config(path=str(tmp_path / "X.csv")))
    sys.setprofile(lambda frame, *_: called.add(Path(frame.f_code.co_filename)))
    try:
        preparing.prepare(tmp_path, write=False)
    finally:
        sys.setprofile(None)
    package = Path(cache.__file__).parents[1]
    ours = {file for file in called if file.is_relative_to(package)}
    assert package / "tables/text.py" in ours
    hashed = {file for pattern in patterns for file in package.glob(pattern)}
    assert ours - hashed <= {package / "errors.py"}
