import json
import os

import pytest

from trainshed.files.atomic import append, end_line, write_atomically, write_json
from trainshed.runs.metrics import append_row, read_rows


def test_a_failed_write_leaves_the_old_files(tmp_path, monkeypatch):
    last, previous = tmp_path / "last", tmp_path / "previous"
    for content in ("one", "two"):
        write_atomically(last, content, keep_old_as=previous)
    monkeypatch.setattr(os, "fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_atomically(last, "three", keep_old_as=previous)
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"last": "two", "previous": "one"}


def test_json_is_always_valid(tmp_path):
    write_json(tmp_path / "a", {"x": [float("nan"), float("inf"), 0.1]})
    assert json.loads((tmp_path / "a").read_text()) == {"x": [None, None, 0.1]}


def test_a_row_cut_by_a_kill_spoils_no_other(tmp_path):
    file = tmp_path / "metrics.jsonl"
    append_row(file, 1, 1, {"a": 1, "b": float("nan")})
    append(file, '{"attempt": 1, "st')
    [(row, offset)] = read_rows(file)
    assert row.metrics == {"a": 1}
    end_line(file)
    append_row(file, 2, 2, {"a": 2})
    assert [(row.attempt, row.step) for row, _ in read_rows(file, offset)] == [(2, 2)]
