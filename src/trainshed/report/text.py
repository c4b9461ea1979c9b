"""Figures and tables as people read them, and the summary that a run ends with."""

import math
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from trainshed.contract.result import Result
from trainshed.evaluation.results import Metrics, StoredResult
from trainshed.report.content import Section, Table

WIDTH = 100
_LONGEST_NAME = 24

_HEADINGS = {
    "mse": "MSE",
    "mae": "MAE",
    "rank_ic": "rank IC",
    "sharpe": "Sharpe",
    "sharpe_low": "from",
    "sharpe_high": "to",
    "net_return": "net",
    "gross_return": "gross",
    "break_even_bps": "break-even bp",
    "net_at_double_cost": "2x cost",
    "net_one_bar_later": "bar later",
    "pr_auc": "PR-AUC",
    "roc_auc": "ROC-AUC",
    "f1": "F1",
} | {f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)}
_METRICS_BY_FORMAT = {
    "+.1%": "skill net_return gross_return buy_and_hold momentum net_at_double_cost "
    "net_one_bar_later",
    ".1%": "coverage drawdown",
    ".0%": "exposure",
    ",.0f": "turnover",
    ".1f": "bleu1 bleu2 bleu3 bleu4",
    ".2f": "sharpe sharpe_low sharpe_high break_even_bps",
    ".3f": "pr_auc roc_auc precision_at_k precision recall f1 bits_per_byte",
    "+.3f": "rank_ic",
}
_FORMATS = {name: style for style, names in _METRICS_BY_FORMAT.items() for name in names.split()}


def heading(metric: str) -> str:
    name, part = _named(metric)
    return part or _HEADINGS.get(name, name.replace("_", " "))


def _named(metric: str) -> tuple[str, str]:
    """A metric is NAME, SPLIT/NAME or SPLIT/NAME/PART, where the user named the part."""
    name, _, part = metric.split("/", 1)[-1].partition("/")
    return name, part


def figure(value: float | None, metric: str = "") -> str:
    if value is None or not math.isfinite(value):
        return "-"
    if style := _FORMATS.get(_named(metric)[0]):
        return format(value, style) if value else format(0, style.lstrip("+"))
    if 1000 <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value:#.4g}"


def metric_table(corner: str, rows: Iterable[tuple[str, Metrics]], keys: Collection[str]) -> Table:
    """One row for each name. A figure that a row lacks shows as a dash."""
    cells = [[name, *(figure(row.get(key), key) for key in keys)] for name, row in rows]
    return Table(columns=[corner, *map(heading, keys)], rows=cells)


def comparison(result: StoredResult) -> Table | None:
    """The test metrics, if a model has any: its own row, and then those of the baselines."""
    if not (result.model and (ours := result.on("test"))):
        return None
    return metric_table("test split", [(result.model, ours), *result.baselines.items()], ours)


def folds_section(text: str, folds: Sequence[tuple[Result, str, Metrics]]) -> Section:
    """Each fold comes as its result, the start of its test split, and the figures to show."""
    rows = []
    for index, (result, start, figures) in enumerate(folds):
        best = f"{fit.best_epoch} of {fit.epochs}" if (fit := result.training) else "-"
        rows.append([str(index), start, best, *(figure(figures[key], key) for key in figures)])
    columns = ["fold", "from", "best epoch", *map(heading, folds[0][2])]
    return Section(name="folds", title="Folds", text=text, table=Table(columns=columns, rows=rows))


def aligned(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Plain columns, which stay whole in a pipe and treat any text as text."""
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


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


def summary_table(stored: Mapping[str, Any]) -> str:
    """From the content of result.json."""
    result = StoredResult.of(stored)
    sentences = [result.verdict, *result.details.get("notes", [])]
    said = "\n".join(textwrap.fill(sentence, WIDTH) for sentence in sentences if sentence)
    table = comparison(result)
    return f"{narrow(table)}\n\n{said}".rstrip() if table else said
