"""A review's report.html. Like the other forms, it has test figures only for the winner."""

from pathlib import Path
from typing import Any

from trainshed.report.charts import png
from trainshed.report.content import Dots
from trainshed.report.numbers import figure
from trainshed.report.page import OUTCOMES, embedded, template
from trainshed.sweeps.review import tables
from trainshed.sweeps.review.naming import rounded, varied, written
from trainshed.sweeps.review.standings import Review, Standing

_CHARTS_A_ROW, _MOST_CHARTS = 3, 12
_MOST_CHOICES = 6  # with more distinct numbers, a key gets a scale


def as_html(review: Review, name: str, folder: Path) -> str:
    return template("review.html.jinja", folder).render(
        name=name,
        remarks=review.remarks,
        standings=[_standing(each, all_tests=review.all_tests) for each in review.standings],
        unranked=tables.not_ranked(review.unranked) if review.unranked else None,
    )


def _standing(standing: Standing, *, all_tests: bool) -> dict[str, Any]:
    charts = _by_setting(standing)[:_MOST_CHARTS]
    rows = (charts[start : start + _CHARTS_A_ROW] for start in range(0, len(charts), _CHARTS_A_ROW))
    return {
        "title": standing.title,
        "verdict": standing.verdict,
        "outcome": OUTCOMES.get(standing.verdict.outcome, "Verdict"),
        "winner": standing.labels[0],
        "folder": standing.board.winner.middle.run.path.name,
        "command": standing.command,
        "legend": tables.legend(standing),
        "ranking": tables.ranking(standing, all_tests=all_tests),
        "test": tables.winners_test(standing.board),
        "seeds": len(standing.board.winner.runs),
        "images": [embedded(png(row)) for row in rows],
    }


def _by_setting(standing: Standing) -> list[Dots]:
    """Every run's validation figure against each key."""
    board = standing.board
    owners = [index for index, group in enumerate(board.groups) for _ in group.runs]
    scores = [board.sign * score for group in board.groups for score in group.scores.values()]
    keys = {key: [values[index] for index in owners] for key, values in varied(board).items()}
    if not keys and len(scores) > 1:
        keys["seed"] = [run.tree["seed"] for run in board.winner.runs]
    return [
        _dots(key, values, scores, [not index for index in owners], board.metric)
        for key, values in keys.items()
    ]


def _dots(key: str, values: list[Any], scores: list[float], ours: list[bool], metric: str) -> Dots:
    numbers = all(type(value) in (int, float) for value in values)
    order = sorted(range(len(values)), key=lambda i: values[i] if numbers else written(values[i]))
    scaled = numbers and len(set(values)) > _MOST_CHOICES
    return Dots(
        title=f"{metric} by {key}",
        x=[values[i] if scaled else written(rounded(values[i])) for i in order],
        y=[scores[i] for i in order],
        marked=[ours[i] for i in order],
        percent="%" in figure(1.0, metric),
    )
