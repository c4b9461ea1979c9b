"""Copies of folders that lie behind a URL."""

from pathlib import Path

import fsspec
import pytest

from tests.support.remote_files import served
from trainshed.files.downloads import Downloads
from trainshed.files.walk import walk


@pytest.fixture
def url(tmp_path):
    for name in ("a.jpg", "deep/b.jpg", ".hidden/c.jpg", "d.zip"):
        (file := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(name)
    with served(tmp_path / "data") as address:
        yield address


def local(downloads, path):
    return Path(downloads.local(path, lambda name: name.endswith(".jpg"), "image"))


def test_a_copy_is_completed_and_follows_a_change(tmp_path, url):
    downloads = Downloads(tmp_path / "cache", write=True)
    first, second = walk(folder := local(downloads, url))
    assert (first.read_text(), second) == ("a.jpg", folder / "deep/b.jpg")
    kept = first.stat().st_ino
    second.unlink()
    assert local(downloads, url) == folder
    assert (first.stat().st_ino, second.read_text()) == (kept, "deep/b.jpg")
    fsspec.filesystem("memory").pipe(f"{url}/a.jpg", b"A.JPG")
    assert (local(downloads, url) / "a.jpg").read_text() == "A.JPG"


def test_without_writing_nothing_stays(tmp_path, url):
    downloads = Downloads(tmp_path / "cache", write=False)
    file = local(downloads, f"{url}/d.zip")
    assert file.read_text() == "d.zip"
    del downloads
    assert not file.exists()
    assert not (tmp_path / "cache").exists()
