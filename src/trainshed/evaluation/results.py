"""A verdict's sentence, and results as they are read back from result.json."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from trainshed.contract.result import Result, Training
from trainshed.errors import UserError
from trainshed.runs.directory import RunDir

if TYPE_CHECKING:  # it loads NumPy, which the commands that print results do without
    from trainshed.evaluation.estimates import Estimate

Metrics = dict[str, float]

_SPLIT = r"(?P<split>train(?:ing)?|val(?:id(?:ation)?)?|test)"
_SPLIT_FIRST = re.compile(rf"{_SPLIT}[/_](?P<rest>.+)", re.DOTALL)
_SPLIT_LAST = re.compile(rf"(?P<rest>.+)[/_]{_SPLIT}", re.DOTALL)


def split_of(name: str) -> tuple[str, str]:
    """`val/acc`, `valid_acc` and `acc/val` all give ("val", "acc"). `acc` gives ("", "acc")."""
    if not (found := _SPLIT_FIRST.fullmatch(name) or _SPLIT_LAST.fullmatch(name)):
        return "", name
    return next(s for s in ("train", "val", "test") if found["split"].startswith(s)), found["rest"]


def starts_with_split(name: str, split: str) -> bool:
    return bool((found := _SPLIT_FIRST.fullmatch(name)) and found["split"].startswith(split))


def state_verdict(finding: str, figures: str, *support: str, caveat: str = "") -> str:
    """Every verdict reads: what was found: the figures (their statistical support), a caveat."""
    brackets = f" ({', '.join(support)})" if support else ""
    return f"{finding}: {figures}{brackets}{f', but {caveat}' if caveat else ''}."


def interval_text(gain: "Estimate", show: Callable[[float], str]) -> str:
    return f"95% interval {show(gain.low)} to {show(gain.high)}"


def p_text(p_value: float) -> str:
    if p_value < 0.001:
        return "p < 0.001"
    return f"p = {p_value:.3f}" if p_value < 0.1 else f"p = {p_value:.2f}"


def under(split: str, figures: Metrics) -> Metrics:
    """The figures under their keys in a result, such as `test/sharpe`."""
    return {f"{split}/{name}": value for name, value in figures.items()}


@dataclass(frozen=True)
class StoredResult(Result):
    model: str = ""  # empty for a run that only prepared data

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        """JSON holds a figure that is not finite as null, which becomes NaN again."""

        def figures(values: Mapping[str, float | None]) -> Metrics:
            return {key: math.nan if value is None else value for key, value in values.items()}

        return cls(
            objective=stored.get("objective"),
            metrics=figures(stored.get("metrics", {})),
            baselines={name: figures(each) for name, each in stored.get("baselines", {}).items()},
            verdict=stored.get("verdict", ""),
            training=Training(**stored["training"]) if stored.get("training") else None,
            details=stored.get("details", {}),
            model=stored.get("model") or "",
        )

    @classmethod
    def read(cls, run: RunDir) -> Self | None:
        try:
            return cls.of(stored) if (stored := run.result()) else None
        except (TypeError, AttributeError) as error:
            raise UserError(f"{run.shown}/result.json is damaged ({error}). Restore it.") from None

    @classmethod
    def of_folds(cls, folds: Sequence[RunDir]) -> list[Self]:
        results = [result for fold in folds if (result := cls.read(fold))]
        assert len(results) == len(folds), "every fold must be finished"
        return results

    def on(self, split: str) -> Metrics:
        return {key: value for key, value in self.metrics.items() if starts_with_split(key, split)}

    @property
    def as_logged(self) -> bool:
        return self.details.get("as_logged", False)


def pooled_training(folds: Sequence[Result]) -> Training | None:
    fits = [fold.training for fold in folds if fold.training]
    return Training.of_folds(fits) if fits else None
