"""The report's section on what a network looks at, for the networks that can say."""

import numpy as np

from trainshed.market.panel import Panel
from trainshed.market.timeline import Floats
from trainshed.report.content import Bars, Line, Lines, Section

_MOST_BARS = 12
_CAUTION = "Mean weights over test windows. They show what the network uses, not what is causal."


def explanation(panel: Panel, weights: dict[str, Floats]) -> list[Section]:
    """`weights` are the means of `Forecaster.explain`."""
    inputs = {
        "past": [*panel.observed_names, *panel.known_names],
        "future": panel.known_names,
        "static": panel.static_names,
    }
    importance = [
        _largest(f"{kind.capitalize()} inputs", names, weights[kind])
        for kind, names in inputs.items()
        if kind in weights and len(names) > 1
    ]
    found = []
    if importance:
        title = "Variable importance"
        found.append(Section(name="importance", title=title, text=_CAUTION, charts=importance))
    if "attention" in weights:
        chart = Lines(
            title="Mean attention of the forecast steps",
            x=list(range(1 - panel.context, panel.horizon + 1)),
            x_label="steps from the last row seen",
            lines=[Line(label="attention", y=weights["attention"].tolist(), role="model")],
            percent=True,
            mark=0,
        )
        found.append(Section(name="attention", title="Attention", charts=[chart]))
    return found


def _largest(title: str, names: list[str], weights: Floats) -> Bars:
    order = np.argsort(-weights)[:_MOST_BARS]
    if len(order) < len(names):
        title += f": the top {len(order)} of {len(names)}"
    labels = [names[index] for index in order]
    return Bars(title=title, labels=labels, values=weights[order].tolist(), percent=True)
