"""Figures as people read them."""

import math

_HEADINGS = {"mse": "MSE", "mae": "MAE", "rank_ic": "rank IC"}
_FORMATS = {"skill": "+.1%", "coverage": ".1%", "rank_ic": "+.3f"}


def heading(metric: str) -> str:
    name = metric.rpartition("/")[2]
    return _HEADINGS.get(name, name.replace("_", " "))


def figure(value: float | None, metric: str = "") -> str:
    if value is None or not math.isfinite(value):
        return "-"
    if style := _FORMATS.get(metric.rpartition("/")[2]):
        return format(value, style) if value else format(0, style.lstrip("+"))
    if 1000 <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value:#.4g}"
