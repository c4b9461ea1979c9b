"""Figures as people read them."""

import math

_HEADINGS = {"mse": "MSE", "mae": "MAE", "rank_ic": "rank IC"}
_FORMATS = {"skill": "+.1%", "coverage": ".1%", "rank_ic": "+.3f"}
# Of a backtest.
_HEADINGS |= {"sharpe": "Sharpe", "sharpe_low": "from", "sharpe_high": "to"}
_HEADINGS |= {"net_return": "net", "gross_return": "gross", "break_even_bps": "break-even bp"}
_HEADINGS |= {"net_at_double_cost": "2x cost", "net_one_bar_later": "bar later"}
_FORMATS |= dict.fromkeys(("sharpe", "sharpe_low", "sharpe_high", "break_even_bps"), ".2f")
_FORMATS |= dict.fromkeys(("net_return", "gross_return", "buy_and_hold", "momentum"), "+.1%")
_FORMATS |= dict.fromkeys(("net_at_double_cost", "net_one_bar_later"), "+.1%")
_FORMATS |= {"drawdown": ".1%", "exposure": ".0%", "turnover": ",.0f"}
# Of captions.
_HEADINGS |= {f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)}
_FORMATS |= {f"bleu{n}": ".1f" for n in range(1, 5)}
# Of a classifier.
_HEADINGS |= {"pr_auc": "PR-AUC", "roc_auc": "ROC-AUC", "f1": "F1"}
_FORMATS |= dict.fromkeys(("pr_auc", "roc_auc", "precision_at_k", "precision", "recall"), ".3f")
_FORMATS |= dict.fromkeys(("f1", "bits_per_byte"), ".3f")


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
