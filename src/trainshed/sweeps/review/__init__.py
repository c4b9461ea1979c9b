"""Leaderboards: rank runs on validation, and judge the best by how many were tried."""

from pathlib import Path
from typing import NamedTuple

from trainshed.files.atomic import write_atomically
from trainshed.runs.directory import RunDir
from trainshed.sweeps.record import LEADERBOARD, REPORT, read_record
from trainshed.sweeps.review.leaderboard import as_csv
from trainshed.sweeps.review.standings import Review, review_of
from trainshed.sweeps.review.text import as_text

__all__ = ["Reviewed", "review_of", "review_sweep", "save"]

_ROWS_AT_THE_END = 20


class Reviewed(NamedTuple):
    text: str  # to print
    # Both are None unless the trials could all be ranked together.
    winner: str | None = None  # the name of its middle seed's folder
    verdict: str | None = None


def review_sweep(folder: Path) -> Reviewed:
    """Write the sweep's leaderboard and report."""
    review = review_of([folder], apart=True)
    files = save(review, folder, read_record(folder).name)
    text = f"{as_text(review, most=_ROWS_AT_THE_END)}\n\n{files}"
    if len(review.standings) != 1:
        return Reviewed(text)
    (only,) = review.standings
    return Reviewed(text, only.board.winner.middle.run.path.name, only.verdict.sentence)


def save(review: Review, folder: Path, name: str) -> str:
    """Returns the lines that say where the files are."""
    from trainshed.sweeps.review.page import as_html  # matplotlib is slow to import

    write_atomically(folder / LEADERBOARD, as_csv(review, folder.resolve()))
    write_atomically(folder / REPORT, as_html(review, name, folder))
    shown = RunDir(folder).shown
    return f"Leaderboard: {shown}/{LEADERBOARD}\nReport: {shown}/{REPORT}"
