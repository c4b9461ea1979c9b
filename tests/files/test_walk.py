"""The one rule for which files a folder or a glob stands for."""

import os

import pytest

from trainshed.files.find import find_files
from trainshed.files.walk import files_of, matches, root_of, walk

PLAIN = ["B.CSV", "__init__.csv", "b.csv", "a/x.csv"]


@pytest.fixture
def folder(tmp_path):
    clutter = [".x.csv", ".git/x.csv", "__MACOSX/x.csv", "a/._x.csv", "a/__pycache__/x.csv"]
    for name in PLAIN + clutter:
        (file := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    (tmp_path / "data/a/up").symlink_to(tmp_path / "data")
    return tmp_path / "data"


def names(files, folder):
    return [file.relative_to(folder).as_posix() for file in files]


def test_every_way_to_list_a_folder_finds_the_same_files(folder):
    assert names(walk(folder), folder) == PLAIN
    assert names(walk(folder, aliases=True), folder) == PLAIN
    assert names(files_of(str(folder)), folder) == PLAIN
    for path in (folder, folder / "**/*.[cC][sS][vV]"):
        assert [file.name for file in find_files(str(path))] == sorted(PLAIN)


def test_a_folder_with_two_names_is_read_once_but_copied_under_both(folder):
    (folder / "latest").symlink_to(folder / "a")
    assert names(walk(folder), folder) == PLAIN
    assert names(walk(folder, aliases=True), folder) == [*PLAIN, "latest/x.csv"]


def test_a_glob_minds_letter_case_and_leaves_no_loop(folder):
    assert names(matches(f"{folder}/**/b.csv"), folder) == ["b.csv"]
    assert root_of(f"{folder}/*/x.csv") == folder
    assert matches(f"{folder}/*.txt") == []


def test_what_cannot_be_listed_is_never_skipped_in_silence(folder, monkeypatch, caplog):
    def scandir(path, real=os.scandir):
        if str(path).endswith("/a"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert names(walk(folder), folder) == PLAIN[:3]
    assert f"{folder}/a: Permission denied" in caplog.text
    with pytest.raises(ValueError, match="Permission denied"):
        find_files(str(folder))
