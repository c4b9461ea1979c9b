"""The model beside its baselines, and the short form of that table which a run ends with."""

import textwrap
from typing import Any

from trainshed.report.content import Table
from trainshed.report.numbers import figure, heading

WIDTH = 100
_LONGEST_NAME = 24


def comparison(result: dict[str, Any]) -> Table:
    """The test metrics; the model's row comes first."""
    keys = [key for key in result["metrics"] if key.startswith("test/")]
    entrants = [(result["model"], result["metrics"]), *result["baselines"].items()]
    rows = [[name, *(figure(values.get(key), key) for key in keys)] for name, values in entrants]
    return Table(columns=["test split", *map(heading, keys)], rows=rows)


def summary_table(result: dict[str, Any]) -> str:
    said = [result["verdict"], *result.get("details", {}).get("notes", [])]
    sentences = (textwrap.fill(sentence, WIDTH) for sentence in said)
    return "\n".join([narrow(comparison(result)), "", *sentences])


def narrow(table: Table) -> str:
    """As many columns as a line has room for."""
    names, *columns = zip(table.columns, *table.rows, strict=True)
    indent = min(max(map(len, names)), _LONGEST_NAME)
    lines = [name[:indent].ljust(indent) for name in names]
    for column in columns:
        width = max(map(len, column)) + 3
        if len(lines[0]) + width <= WIDTH:  # the others are in result.json and in the report
            lines = [line + cell.rjust(width) for line, cell in zip(lines, column, strict=True)]
    return "\n".join(lines)
