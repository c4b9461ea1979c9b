"""The report of a fraud model."""

from datetime import datetime, timedelta

import numpy as np
from sklearn.metrics import precision_recall_curve

from trainshed.market.timeline import DAY, Floats, Mask
from trainshed.report.content import Bars, Line, Lines, Role, Section, Span, Spans, Table
from trainshed.report.significance import p_text
from trainshed.workloads.fraud.scores import daily_precision
from trainshed.workloads.fraud.source import Transactions
from trainshed.workloads.fraud.verdict import HISTORY, OURS, Contest

_ROLES: dict[str, Role] = {OURS: "model", HISTORY: "opponent"}
_RECALLS = list(range(1, 101))
_MOST_FEATURES = 12


def sections(contest: Contest, data: Transactions, effects: dict[str, float]) -> list[Section]:
    ranking = [_ranking(contest)] if contest.fraud.any() else []
    lead = [_lead(contest)] if contest.outcome != "too_short" else []
    return [*ranking, *lead, _confusion(contest), _effects(effects), _splits(data)]


def _ranking(contest: Contest) -> Section:
    fraud, days, k = contest.fraud, contest.days, contest.k
    curves, daily = [], []
    for name, entry in contest.entries.items():
        role = _ROLES.get(name, "other")
        curves.append(Line(label=name, y=_precisions(fraud, entry.scores), role=role))
        daily.append(
            Line(label=name, y=daily_precision(fraud, entry.scores, days, k).tolist(), role=role)
        )
    ideal = daily_precision(fraud, fraud.astype(float), days, k)
    daily.append(Line(label="a perfect ranking", y=ideal.tolist()))
    dates = [datetime(1970, 1, 1) + timedelta(int(day)) for day in np.unique(days)]
    charts = [
        Lines(title="Precision", x=_RECALLS, lines=curves, x_label="recall, %", percent=True),
        Lines(title=f"Precision of each day's top {k:,}", x=dates, lines=daily, percent=True),
    ]
    text = f"A perfect ranking would have a precision at {k:,} a day of {ideal.mean():.3f}."
    return Section(name="ranking", title="Ranking the test split", text=text, charts=charts)


def _precisions(fraud: Mask, scores: Floats) -> list[float]:
    """Where each recall is first reached."""
    precision, recall = (each[::-1] for each in precision_recall_curve(fraud, scores)[:2])
    return precision[np.searchsorted(100 * recall, _RECALLS)].tolist()


def _lead(contest: Contest) -> Section:
    rows = [
        [f"{name}s", *(f"{value:+.3f}" for value in lead[:3]), p_text(lead.p_value)]
        for name, lead in contest.leads.items()
    ]
    return Section(
        name="lead",
        title="Did the graph help?",
        text=f"The gain in PR-AUC over {HISTORY}, by a paired bootstrap. Frauds come in runs, so "
        "whole groups are resampled, and the verdict takes the widest 95% interval.",
        table=Table(columns=["resampling", "gain", "from", "to", ""], rows=rows),
    )


def _confusion(contest: Contest) -> Section:
    rows = [
        [name, f"{entry.threshold:.3g}", *(f"{count:,}" for count in contest.confusion(name))]
        for name, entry in contest.entries.items()
    ]
    columns = ["frauds flagged", "frauds missed", "others flagged", "others passed"]
    return Section(
        name="confusion",
        title="Confusion matrix",
        text="On the test split, each model at the threshold that gave its best F1 on validation.",
        table=Table(columns=["model", "threshold", *columns], rows=rows),
    )


def _effects(effects: dict[str, float]) -> Section:
    names = sorted(effects, key=lambda name: -effects[name])[:_MOST_FEATURES]
    return Section(
        name="features",
        title="What drives the highest scores",
        text="Over the highest 1% of the test split's scores. The embeddings count together as "
        "graph; they can repeat what history features say, so this is no proof that it helped.",
        charts=[
            Bars(
                title="Mean size of the contribution to the log odds",
                labels=names,
                values=[effects[name] for name in names],
            )
        ],
    )


def _splits(data: Transactions) -> Section:
    time = data.frame["time"].dt.replace_time_zone(None)
    spans, table = [], []
    for label, rows in zip(("training", "validation", "test"), data.splits, strict=True):
        start, end = time[int(rows[0])], time[int(rows[-1])]
        spans.append(Span(row="", label=label, start=start, end=end))
        counts = f"{len(rows):,}", f"{data.ledger.fraud[rows].sum():,}"
        table.append([label, f"{start:%Y-%m-%d %H:%M}", f"{end:%Y-%m-%d %H:%M}", *counts])
    return Section(
        name="splits",
        title="Splits",
        text=f"Labels take {data.ledger.delay / DAY:g} days to be known. Those of the days just "
        "before the test therefore neither train nor choose anything.",
        charts=[Spans(spans=spans)],
        table=Table(columns=["split", "from", "to", "transactions", "frauds"], rows=table),
    )
