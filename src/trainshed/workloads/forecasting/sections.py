"""The forecaster's part of the report."""

from datetime import datetime

import numpy as np
import polars as pl

from trainshed.market.timeline import Floats
from trainshed.report.content import Band, Bars, Line, Lines, Role, Section, Table
from trainshed.report.numbers import figure, heading
from trainshed.report.significance import p_text
from trainshed.workloads.forecasting.baselines import NAMES
from trainshed.workloads.forecasting.forecasts import MEDIAN, QUANTILES
from trainshed.workloads.forecasting.scores import NOMINAL_COVERAGE, Scores, skill
from trainshed.workloads.forecasting.verdict import Contest

_POINTS = 400  # on a line over the whole test split
_FAN_WINDOWS = 150
_MOST_ROWS, _MOST_BARS = 200, 16
_INTERVAL = f"{NOMINAL_COVERAGE:.0%} interval"


def sections(contest: Contest) -> list[Section]:
    found = [_fan(contest), _evidence(contest), _calibration(contest)]
    if contest.forecasts.horizon > 1:
        found.append(_by_horizon(contest))
    if len(contest.forecasts.symbols) > 1:
        found.append(_by_symbol(contest))
    return found


def _fan(contest: Contest) -> Section:
    forecasts = contest.forecasts
    code = int(contest.ours.windows.argmax())
    rows = np.flatnonzero(forecasts.symbol == code)[-_FAN_WINDOWS:]
    times = _axis(forecasts.origins["time"][rows])

    def fan(
        title: str, x: list[float] | list[datetime], actual: Floats, quantiles: Floats
    ) -> Lines:
        low, median, high = quantiles[:, [0, MEDIAN, -1]].T.tolist()
        lines = [
            Line(label="median", y=median, role="model"),
            Line(label="outcome", y=actual.tolist(), role="actual"),
        ]
        band = Band(label=_INTERVAL, low=low, high=high)
        return Lines(title=title, x=x, lines=lines, band=band, percent=contest.of_returns)

    next_step = fan("One step ahead", times, forecasts.actual[rows, 0], forecasts.model[rows, 0])
    charts = [next_step.model_copy(update={"gapless": contest.dated})]
    if forecasts.horizon > 1:
        last = rows[-1]
        whole = fan(
            "The last forecast", _steps(contest), forecasts.actual[last], forecasts.model[last]
        )
        charts.append(whole.model_copy(update={"x_label": "steps ahead"}))
    target = "log return" if contest.of_returns else contest.target
    text = (
        f"The last {len(rows)} test forecasts for {forecasts.symbols[code]}, each at the time "
        f"when it was made. Target: {target}."
    )
    return Section(name="forecasts", title="Forecasts", text=text, charts=charts)


def _evidence(contest: Contest) -> Section:
    times, ours = contest.forecasts.times, contest.ours.by_time["pinball"]
    shown = _thinned(len(times))
    lines = []
    for name, scores in contest.theirs.items():
        if total := (theirs := scores.by_time["pinball"]).sum():
            saved = (theirs - ours).cumsum()[shown] / total
            lines.append(Line(label=name, y=saved.tolist(), role=_role(contest, name)))
    chosen = [line for line in lines if line.role == "opponent"]
    charts = [
        Lines(title=title, x=_axis(times[shown]), lines=each, percent=True, level=0)
        for title, each in (
            (f"Loss saved so far against {NAMES[contest.opponent]}", chosen),
            ("Against every baseline", lines),
        )
    ]
    rows = [
        [
            name,
            figure(contest.validation[name]),
            figure(gain.mean, "skill"),
            f"{figure(gain.low, 'skill')} to {figure(gain.high, 'skill')}",
            "-" if np.isnan(gain.p_value) else p_text(gain.p_value),
        ]
        for name, gain in contest.gains.items()
    ]
    columns = ["against", "its validation loss", "loss saved", "95% interval", "Diebold-Mariano"]
    text = (
        "The pinball loss saved, as a share of each baseline's total: an edge builds up steadily, "
        "and luck comes in a few jumps. The tests pool "
        f"{len(contest.forecasts.actual):,} windows into {len(times):,} times. An edge is "
        "claimed only if every interval lies above zero."
    )
    table = Table(columns=columns, rows=rows)
    return Section(name="evidence", title="Evidence", text=text, charts=charts, table=table)


def _calibration(contest: Contest) -> Section:
    forecasts = contest.forecasts
    count = len(forecasts.times)
    blocks = np.unique(np.linspace(0, count, min(max(count // 60, 2), 24), endpoint=False) // 1)
    starts = blocks.astype(np.int64)
    outcomes = np.add.reduceat(np.bincount(forecasts.time), starts) * forecasts.horizon
    rivals = [each for each in _entrants(contest) if each[1] != "other"]
    over_time = Lines(
        title=f"Outcomes inside the {_INTERVAL}",
        x=_axis(forecasts.times[(starts + np.append(starts[1:], count)) // 2]),
        lines=[
            Line(
                label=name,
                y=(np.add.reduceat(scores.by_time["coverage"], starts) / outcomes).tolist(),
                role=role,
            )
            for name, role, scores in rivals
        ],
        percent=True,
        level=NOMINAL_COVERAGE,
    )
    by_quantile = Lines(
        title="Outcomes below a quantile, less its level",
        x=QUANTILES,
        x_label="quantile",
        lines=[
            Line(label=name, y=(scores.below - QUANTILES).tolist(), role=role)
            for name, role, scores in rivals
        ],
        percent=True,
        level=0,
    )
    shares = ", ".join(f"{share:.1%}" for share in contest.ours.below)
    text = (
        f"The {_INTERVAL} held {contest.ours.overall('coverage'):.1%} of the outcomes. "
        f"Below the quantiles {', '.join(map(str, QUANTILES))} fell {shares}."
    )
    charts = [over_time, by_quantile]
    return Section(name="calibration", title="Calibration", text=text, charts=charts)


def _by_horizon(contest: Contest) -> Section:
    def chart(title: str, measure: str, level: float | None = None) -> Lines:
        lines = [
            Line(label=name, y=scores.by_horizon(measure).tolist(), role=role)
            for name, role, scores in _entrants(contest)
        ]
        return Lines(
            title=title,
            x=_steps(contest),
            x_label="steps ahead",
            lines=lines,
            percent=level is not None,
            level=level,
        )

    opponent = contest.theirs[contest.opponent]
    steps = np.unique(np.linspace(0, contest.forecasts.horizon - 1, 8).round().astype(int))
    table = _breakdown(
        "steps ahead",
        [str(step + 1) for step in steps],
        {name: contest.ours.by_horizon(name)[steps] for name in contest.ours.by_cell},
        opponent.by_horizon("pinball")[steps],
    )
    skills = _skills(contest.ours.by_horizon("pinball"), opponent.by_horizon("pinball"))
    gain = Lines(
        title=f"Skill against {NAMES[contest.opponent]}",
        x=_steps(contest),
        x_label="steps ahead",
        lines=[Line(label=contest.model, y=skills.tolist(), role="model")],
        percent=True,
        level=0,
    )
    coverage = chart("Coverage", "coverage", NOMINAL_COVERAGE)
    charts = [chart("Pinball loss", "pinball"), gain, coverage]
    return Section(name="horizon", title="Error by horizon", charts=charts, table=table)


def _by_symbol(contest: Contest) -> Section:
    ours = {name: contest.ours.by_symbol(name) for name in contest.ours.by_cell}
    theirs = contest.theirs[contest.opponent].by_symbol("pinball")
    skills = _skills(ours["pinball"], theirs)
    order, names = np.argsort(-skills), np.array(contest.forecasts.symbols, dtype=object)
    rows, bars = _ends(order, _MOST_ROWS), _ends(order, _MOST_BARS)
    table = _breakdown(
        "series", list(names[rows]), {name: each[rows] for name, each in ours.items()}, theirs[rows]
    )
    ends = f": the best and the worst {len(bars) // 2}" if len(bars) < len(order) else ""
    chart = Bars(
        title=f"Skill against {NAMES[contest.opponent]}{ends}",
        labels=list(names[bars]),
        values=skills[bars].tolist(),
        percent=True,
    )
    text = (
        f"Its loss is below that of {NAMES[contest.opponent]} on {(skills > 0).sum():,} of "
        f"{len(skills):,} series. scores.parquet has every series at every step."
    )
    charts = [chart] if len(order) > 2 else []
    return Section(name="series", title="Error by series", text=text, charts=charts, table=table)


def _breakdown(by: str, labels: list[str], ours: dict[str, Floats], theirs: Floats) -> Table:
    columns = {"pinball": ours["pinball"], "skill": _skills(ours["pinball"], theirs)} | ours
    rows = [
        [label, *(figure(values[index], name) for name, values in columns.items())]
        for index, label in enumerate(labels)
    ]
    return Table(columns=[by, *map(heading, columns)], rows=rows)


def _skills(ours: Floats, theirs: Floats) -> Floats:
    return np.array([skill(*pair) for pair in zip(ours, theirs, strict=True)])


def _entrants(contest: Contest) -> list[tuple[str, Role, Scores]]:
    theirs = [(name, _role(contest, name), scores) for name, scores in contest.theirs.items()]
    return [(contest.model, "model", contest.ours), *theirs]


def _role(contest: Contest, baseline: str) -> Role:
    return "opponent" if baseline == contest.opponent else "other"


def _steps(contest: Contest) -> list[float]:
    return list(range(1, contest.forecasts.horizon + 1))


def _thinned(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, _POINTS).round().astype(np.int64))


def _ends(order: np.ndarray, most: int) -> np.ndarray:
    return order if len(order) <= most else np.r_[order[: most // 2], order[-most // 2 :]]


def _axis(times: pl.Series) -> list[float] | list[datetime]:
    """Steps, or times on the data's own clock."""
    if times.dtype.is_integer():
        return times.to_list()
    return times.dt.replace_time_zone(None).dt.cast_time_unit("us").to_list()
