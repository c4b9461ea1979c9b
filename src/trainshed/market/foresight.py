"""How well a column foretells later returns: rank correlations within a series, at any distance."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trainshed.tables.arrays import Floats

_BELIEF = 0.5
_BELIEF_IN_SIZE = 0.8  # volatility can be forecast, up to a point
_STANDARD_ERRORS = 6  # by which a correlation must also differ from zero: thousands are tried
_FURTHEST = 260  # rows ahead
_SUMS = (2, 3, 5, 10, 20, 60)
_SIZE, _SUM = "size of the return", "sum"
_WHERE_SET, _FEWEST = " where it is set", 40


class Question(NamedTuple):
    form: str  # of the column, in words
    outcome: str
    first: int  # the least distance, in rows

    def answer(self, sums: Floats) -> tuple[str, str] | None:
        """What is foretold beyond belief, and how well. `sums` may be added up over series."""
        product, ours, theirs, count = sums
        found = product / np.sqrt(np.maximum(ours * theirs, 1e-9))
        size = np.minimum(np.abs(found), 0.9999)
        size *= np.arctanh(size) * np.sqrt(np.maximum(count - 3, 0)) > _STANDARD_ERRORS
        size *= count >= _FEWEST
        place = int(size.argmax())
        if size[place] <= (_BELIEF_IN_SIZE if self.outcome == _SIZE else _BELIEF):
            return None
        return self._what(place), f"a correlation of {found[place]:.2f}{self.form}"

    def _what(self, place: int) -> str:
        if self.outcome == _SUM:
            return f"the return over the next {_SUMS[place]} rows"
        ahead = self.first + place
        when = {0: "of its row", 1: "of the next row"}.get(ahead, f"{ahead} rows later")
        return f"the {self.outcome} {when}"


class Future:
    """What nobody knows in advance of one series. Each return and gap ended at its row."""

    def __init__(self, returns: Floats, gaps: Floats | None, prices: Floats | None) -> None:
        self._prices, self._size = prices, 2 ** math.ceil(math.log2(len(returns) + _FURTHEST + 1))
        outcomes = {"return": returns, _SIZE: np.abs(returns)}
        outcomes |= {} if gaps is None else {"opening gap": gaps.round(9)}
        self._spectra = {name: self._spectrum(_terms(each)) for name, each in outcomes.items()}
        series = pl.Series(returns).fill_nan(None)
        ahead = (series.rolling_sum(count).shift(-count).to_numpy() for count in _SUMS)
        self._sums = np.stack([_terms(each)[[0, 2, 1, 2]] for each in ahead], axis=1)

    def sums(self, values: Floats, first: int) -> Iterator[tuple[Question, Floats]]:
        """[4, distances]: of xy, of each one's squares, and the count of independent pairs."""
        for form, terms in self._forms(values):
            ours = terms[[0, 1, 2, 2]]
            spectrum = self._spectrum(ours).conj()
            for outcome, theirs in self._spectra.items():
                if (form, outcome) == (_WHERE_SET, _SIZE):
                    continue  # an event, such as earnings, is known to be wild
                sums = np.fft.irfft(spectrum * theirs[[0, 2, 1, 2]], self._size)
                yield Question(form, outcome, first), sums[:, first : _FURTHEST + 1].round(6)
            sums = np.einsum("tr,tsr->ts", ours, self._sums)
            sums[-1] /= _SUMS
            yield Question(form, _SUM, first), sums

    def _forms(self, values: Floats) -> Iterator[tuple[str, Floats]]:
        """A later price gives nothing away as a level, but does by its changes."""
        yield "", _terms(values)
        yield " with its changes", _terms(np.diff(values, prepend=np.nan))
        if self._prices is not None and np.mean(np.abs(values / self._prices - 1) < 0.2) > 0.5:
            yield " with its ratio to the price", _terms(values / self._prices)
        # A rare flag correlates little with anything, even if it is always right.
        seen = values[np.isfinite(values)]
        if len(seen) and np.mean(seen == (usual := np.median(seen))) > 0.5:
            side = np.sign(np.nan_to_num(values - usual))
            yield _WHERE_SET, np.stack([side, side**2, side**2])

    def _spectrum(self, terms: Floats) -> NDArray[Any]:
        return np.fft.rfft(terms, self._size)


def _terms(values: Floats) -> Floats:
    """[3, rows]: centred ranks, their squares, and ones; all 0 where a value is missing."""
    present, ranks = np.isfinite(values), np.zeros(len(values))
    _, places, counts = np.unique(values[present], return_inverse=True, return_counts=True)
    ranks[present] = (counts.cumsum() - counts / 2)[places] / max(len(places), 1) - 0.5
    return np.stack([ranks, ranks**2, present])
