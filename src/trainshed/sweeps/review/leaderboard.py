"""leaderboard.csv: one row for each run, the winner's middle seed first."""

import csv
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainshed.files.spreadsheets import escape_formula
from trainshed.sweeps.review.entrants import Entrant
from trainshed.sweeps.review.naming import varied, written
from trainshed.sweeps.review.standings import Review, Standing

Row = dict[str, Any]
_FIRST = ("board", "rank", "name", "state")
_MIDDLE = ("objective", "ranked_by", "seeds", "mean", "spread", "tied")
_LAST = ("error", "folder")


def as_csv(review: Review, folder: Path) -> str:
    """Folders are relative to `folder`, so that a sweep can be moved."""
    rows = [
        {"board": number} | row | _place(run, folder)
        for number, standing in enumerate(review.standings, 1)
        for run, row in _ranked(standing, all_tests=review.all_tests)
    ]
    rows += [run.swept | _place(run, folder) for run in review.unranked]
    own = dict.fromkeys(k for row in rows for k in row if k not in (*_FIRST, *_MIDDLE, *_LAST))
    val, test = ([key for key in own if key.startswith(f"{each}/")] for each in ("val", "test"))
    settings = [key for key in own if key not in (*val, *test)]
    writer = csv.DictWriter(
        text := io.StringIO(), [*_FIRST, *settings, *_MIDDLE, *val, *test, *_LAST]
    )
    writer.writerow({key: escape_formula(key) for key in writer.fieldnames})
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _ranked(standing: Standing, *, all_tests: bool) -> Iterator[tuple[Entrant, Row]]:
    board, tied = standing.board, standing.verdict.tied
    settings = varied(board)
    for index, group in enumerate(board.groups):
        shared = {key: values[index] for key, values in settings.items()} | {
            "rank": index + 1,
            "ranked_by": board.metric,
            "seeds": len(group.runs),
            "mean": board.sign * group.mean,
            "spread": group.spread,
            "tied": tied[index] if index < len(tied) else None,
        }
        for run in dict.fromkeys([group.middle, *group.runs, *group.repeats]):
            test = run.metrics("test") if all_tests or not index else {}
            own = {"seed": run.tree["seed"], "objective": run.objective}
            yield run, run.swept | shared | own | run.metrics("val") | test


def _place(run: Entrant, folder: Path) -> Row:
    place = os.path.relpath(run.run.path, folder)
    return {"name": run.name, "state": run.state, "error": run.error, "folder": place}


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return escape_formula(value)
    return written(value) if isinstance(value, bool | list | dict) else value
