"""The levels of the quantiles that a forecast has."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator

_MOST = 99


class Quantiles(tuple[float, ...]):
    """Rising levels, of which 0.5 is one."""

    __slots__ = ()

    @classmethod
    def of_columns(cls, names: Iterable[str]) -> Self:
        """From a table of forecasts, which may have other columns too."""
        return cls(float(name[1:]) for name in names if name.startswith("q0."))

    @property
    def median(self) -> int:
        """Its index."""
        return self.index(0.5)

    @property
    def columns(self) -> list[str]:
        return [f"q{level}" for level in self]

    @property
    def has_interval(self) -> bool:
        return len(self) > 1

    @property
    def coverage(self) -> float:
        """The share of outcomes that should fall between the lowest and the highest."""
        return self[-1] - self[0]

    @property
    def interval(self) -> str:
        return f"{100 * self.coverage:.6g}% interval"


QUANTILES = Quantiles((0.1, 0.5, 0.9))


def _listed(value: Any) -> Any:
    return QUANTILES if value is None else [value] if isinstance(value, int | float) else value


def _checked(levels: tuple[float, ...]) -> tuple[float, ...]:
    """The median is always there, since errors, ranks and trades are the median's."""
    found = tuple(sorted({*levels, 0.5}))
    if not levels or len(found) > _MOST or not 0.001 <= found[0] <= found[-1] <= 0.999:
        raise ValueError(f"give up to {_MOST} levels from 0.001 to 0.999, such as [0.05,0.5,0.95]")
    return found


Levels = Annotated[tuple[float, ...], BeforeValidator(_listed), AfterValidator(_checked)]
