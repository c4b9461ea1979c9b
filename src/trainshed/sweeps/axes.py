"""One swept key and the values that it may take, read from Hydra's sweep syntax."""

import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

from hydra.core.override_parser.types import Glob, IntervalSweep, Override, RangeSweep
from pydantic import BaseModel

from trainshed.config import overrides
from trainshed.config.paths import is_path_key
from trainshed.config.secrets import blanked, scrubber
from trainshed.errors import UserError

MOST_TRIALS = 1000
OF_THE_SWEEP = ("run_dir", "run_name", "detach", "dry_run", "parallel", "search", "launcher")

Options = Callable[[str], list[str]]  # the choices of a group; none for a plain key


class Span(BaseModel, frozen=True):
    """Numbers for a search to draw from, both ends included."""

    low: float
    high: float
    log: bool = False
    step: int | None = None  # None: any real number

    def text(self, number: float) -> str:
        """To about three digits, which keeps names short and costs a search nothing."""
        if self.step:
            return str(int(number))
        width = self.high - self.low
        digits = 2 - math.floor(math.log10(min(number, width) if self.log else width))
        return repr(min(max(round(number, digits), self.low), self.high))


class Axis(BaseModel, frozen=True):
    key: str
    prefix: str = ""  # Hydra's + or ++
    choices: tuple[str, ...] = ()  # in the override grammar; none for an interval
    span: Span | None = None

    def __str__(self) -> str:
        if (span := self.span) is None:
            return ",".join(self.choices)
        steps = f" in steps of {span.step}" if span.step else ""
        return f"{' to '.join(self.extremes)}{steps}{', on a log scale' * span.log}"

    def word(self, text: str) -> str:
        return f"{self.prefix}{self.key}={text}"

    @property
    def extremes(self) -> tuple[str, ...]:
        """The values to check before a search starts."""
        return (
            (self.span.text(self.span.low), self.span.text(self.span.high))
            if self.span
            else (self.choices)
        )

    @property
    def is_path(self) -> bool:
        return is_path_key(self.key.rpartition(".")[2]) or self.key in ("init_from", "python_path")

    @property
    def is_plain(self) -> bool:
        """Whether a value means the same in any shell and folder, and can be stored."""
        odd = any("{" in text or self._is_secret(text) for text in self.choices if not self.span)
        return not (odd or self.is_path)

    def labels(self) -> dict[str, str]:
        """How each choice is written in names: a file by its own name, and a secret not at all."""
        short = [PurePath(text.strip("'\"")).name for text in self.choices]
        if not (self.is_path and len(set(short)) == len(short)):
            short = list(self.choices)
        return {
            text: f"***{number}" if self._is_secret(text) else label
            for number, (text, label) in enumerate(zip(self.choices, short, strict=True), start=1)
        }

    def _is_secret(self, text: str) -> bool:
        under, _, name = self.key.rpartition(".")
        tree = {name: overrides.parse(self.word(text)).value()}
        is_file = self.is_path and "://" not in text  # its folders may be called key=AAPL
        return blanked(tree, under) != tree or (not is_file and scrubber()(text) != text)


def split(words: Sequence[str], options: Options) -> tuple[list[str], list[Axis]]:
    """The overrides that every trial gets, and the axes. As in Hydra, a key's last word counts."""
    fixed: list[str] = []
    axes: dict[str, Axis] = {}
    for word in words:
        override = overrides.parse(word)
        axes.pop(override.key_or_group, None)
        if override.is_sweep_override():
            fixed = [each for each in fixed if key_of(each) != override.key_or_group]
            axes[override.key_or_group] = _axis(override, word, options)
        else:
            fixed.append(word)
    return fixed, list(axes.values())


def key_of(word: str) -> str:
    return word.partition("=")[0].lstrip("+~")


def _axis(override: Override, word: str, options: Options) -> Axis:
    key, sweep = override.key_or_group, override.value()
    if key.split(".")[0] in (*OF_THE_SWEEP, "mlflow"):
        pool = " A pool of hosts is a list: 'launcher.host=[a,b]'." * (key == "launcher.host")
        raise UserError(f"{word}: {key} has one value for the whole sweep.{pool}")
    if isinstance(sweep, Glob):
        choices = sweep.filter(options(key))
    elif isinstance(sweep, IntervalSweep):
        choices = []
    else:
        choices = list(itertools.islice(override.sweep_string_iterator(), MOST_TRIALS + 1))
    if not choices and not isinstance(sweep, IntervalSweep):
        raise UserError(f"{word} holds no value, so there is nothing to sweep.")
    prefix = override.get_key_element().partition(key)[0]
    span = _span(sweep, word)
    return Axis(key=key, prefix=prefix, choices=tuple(dict.fromkeys(choices)), span=span)


def _span(sweep: Any, word: str) -> Span | None:
    if isinstance(sweep, IntervalSweep):
        assert sweep.start is not None and sweep.end is not None
        low, high, step = sweep.start, sweep.end, 1 if isinstance(sweep.start, int) else None
        if not -math.inf < low < high < math.inf:
            raise UserError(f"{word}: an interval goes from a lower number to a higher one.")
    elif isinstance(sweep, RangeSweep) and isinstance(numbers := sweep.range(), range):
        (low, high), step = sorted((numbers[0], numbers[-1])), abs(numbers.step)
    else:
        return None
    if (log := "log" in sweep.tags) and (low <= 0 or (step or 1) > 1):
        raise UserError(f"{word}: a log scale needs numbers above 0, and takes no step.")
    return Span(low=low, high=high, log=log, step=step)
