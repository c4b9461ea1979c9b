"""A review for the terminal."""

import textwrap

from trainshed.report.columns import aligned, printable
from trainshed.report.summary import WIDTH, narrow
from trainshed.sweeps.review import tables
from trainshed.sweeps.review.standings import Review, Standing


def as_text(review: Review, most: int | None = None) -> str:
    """`most` limits the rows of each ranking. Pruned trials are only counted."""
    parts = [_wrapped(remark) for remark in review.remarks]
    if listed := [run for run in review.unranked if run.state != "pruned"]:
        table = tables.not_ranked(listed)
        parts.append(aligned(table.columns, table.rows))
    if pruned := len(review.unranked) - len(listed):
        parts.append(f"Pruned, and counted as tried: {pruned:,}.")
    for standing in review.standings:
        parts += _standing(standing, most, all_tests=review.all_tests)
    return "\n\n".join(parts)


def _standing(standing: Standing, most: int | None, *, all_tests: bool) -> list[str]:
    board, verdict = standing.board, standing.verdict
    table = tables.ranking(standing, all_tests=all_tests)
    ranking = aligned(table.columns, table.rows[:most])
    if most and len(table.rows) > most:
        ranking += f"\nand {len(table.rows) - most:,} more"
    whose = "Its middle seed" if len(board.winner.runs) > 1 else "Its run"
    return [
        *([f"== {printable(standing.title)}"] if standing.title else []),
        ranking,
        _wrapped(tables.legend(standing)),
        f"Winner: {printable(standing.labels[0])}\n{whose}: {board.winner.middle.run.shown}",
        narrow(tables.winners_test(board)),
        "\n".join([_wrapped(verdict.sentence), *(_wrapped(n, "- ") for n in verdict.notes)]),
        f"To repeat it:\n  {printable(standing.command)}",
    ]


def _wrapped(text: str, bullet: str = "") -> str:
    wrapper = textwrap.TextWrapper(WIDTH, bullet, " " * len(bullet), break_on_hyphens=False)
    return wrapper.fill(printable(text))
