"""Leaderboards: rank runs on validation, and judge the best by how many were tried."""

from pathlib import Path
from typing import NamedTuple

from trainshed.runs.sweep_record import read_record
from trainshed.sweeps.review.output import as_text, save
from trainshed.sweeps.review.standings import review_of

_ROWS_AT_THE_END = 20


class Reviewed(NamedTuple):
    text: str  # to print
    # These are None unless the trials could all be ranked together.
    winner: str | None = None  # the name of its middle seed's folder
    verdict: str | None = None
    outcome: str | None = None


def review_sweep(folder: Path) -> Reviewed:
    """Write the sweep's leaderboard and report."""
    review = review_of([folder], apart=True)
    files = save(review, folder, read_record(folder).name)
    text = f"{as_text(review, most=_ROWS_AT_THE_END)}\n\n{files}"
    if len(review.standings) != 1:
        return Reviewed(text)
    (only,) = review.standings
    winner = only.board.winner.middle.run.path.name
    return Reviewed(text, winner, only.verdict.sentence, only.verdict.outcome)
