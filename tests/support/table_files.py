"""Generated tables, and what `trainshed inspect data=table` finds in them."""

import json

import typer
from typer.testing import CliRunner

from trainshed.cli.inspect import inspect

_APP = typer.Typer()
_APP.command()(inspect)


def printed(*words):
    return CliRunner().invoke(_APP, list(map(str, words)), catch_exceptions=False).stdout


def inspected(path, *words):
    return json.loads(printed(path, "data=table", *words, "--json"))


def spans(found):
    """For each series: its rows, and its first and last time."""
    return {s["symbol"]: (s["rows"], s["first_time"], s["last_time"]) for s in found["series"]}


def ends(found):
    return {s["symbol"]: (s["first_value"], s["last_value"]) for s in found["series"]}


def value(row):
    """It rises, but not as a row number does."""
    return 100 + 3 * row + row % 2


def labelled(name, labels, mark=","):
    """A column of labels beside `y`, newest first."""
    rows = [f"{label}{mark}{value(row)}" for row, label in enumerate(labels)]
    return "\n".join([f"{name}{mark}y", *reversed(rows)]) + "\n"


def saved(folder, text, name="t.csv"):
    (folder / name).write_text(text)
    return folder / name
