"""From a command's words to the configs that its trials can have.

Hydra needs a fifth of a second for a config, so it composes one base for each combination of
groups, and plain values are set on copies. A search keeps its bases, and reads no YAML file again.
"""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from omegaconf import OmegaConf
from pydantic import BaseModel

from trainshed.config.compose import Composer
from trainshed.config.identity import flatten
from trainshed.config.schema import RunConfig
from trainshed.config.validation import refuse
from trainshed.errors import UserError
from trainshed.launchers.admission import admit, folder_for
from trainshed.sweeps.axes import MOST_TRIALS, Axis, key_of, split

Point = dict[str, str]  # each swept key's value, as it stands in the trial's name

# With another choice of data, or another value of these, the objective measures something else.
THE_QUESTION = re.compile(
    r"data(\.(path|target|label|horizon|split|fold|symbols|resample|hours|costs|standardize"
    r"|min_count|max_words)(\..*)?)?"
)


class Base(BaseModel):
    chosen: Point
    config: RunConfig
    axes: list[Axis]  # the plain ones, which are still open

    def config_at(self, point: Point) -> RunConfig:
        words = [axis.word(point[axis.key]) for axis in self.axes if axis.key in point]
        return Composer().amend(self.config, words)


class Space(BaseModel):
    keys: list[str]  # in the command's order
    bases: list[Base]

    def ordered(self, point: Point) -> Point:
        return {key: point[key] for key in self.keys if key in point}

    def grid(self) -> list[tuple[Base, Point]]:
        """In Hydra's order: the last key changes fastest."""
        values = {
            key: dict.fromkeys(b.chosen.get(key, "") for b in self.bases) for key in self.keys
        }
        values |= {axis.key: dict.fromkeys(axis.choices) for axis in self.bases[0].axes}
        _limit(math.prod(map(len, values.values())))
        points = (
            dict(zip(values, row, strict=True)) for row in itertools.product(*values.values())
        )
        return [(self.base_of(point), point) for point in points]

    def base_of(self, point: Point) -> Base:
        return next(base for base in self.bases if base.chosen.items() <= point.items())

    def extremes(self) -> Iterator[tuple[Base, Point]]:
        """Each choice and each end of a range, one at a time."""
        for base in self.bases:
            first = base.chosen | {axis.key: axis.extremes[0] for axis in base.axes}
            yield base, first
            for axis in base.axes:
                yield from ((base, first | {axis.key: text}) for text in axis.extremes[1:])


def make_space(composer: Composer, words: Sequence[str]) -> Space:
    fixed, axes = split(words, composer.options)
    _require_search_for_its_keys(composer, fixed)
    composed = [axis for axis in axes if composer.options(axis.key) or not axis.is_plain]
    plain = [axis for axis in axes if axis not in composed]
    linked = _linked(composer, fixed, composed, plain)
    composed, plain = composed + linked, [axis for axis in plain if axis not in linked]
    bases, problems = [], list[str]()
    for chosen, own in _combinations(composed):
        try:
            bases.append(_base(composer, [*fixed, *own], chosen, plain))
        except UserError as error:
            problems += str(error).splitlines()
    refuse(problems)
    keys = [axis.key for axis in axes]
    if bases[0].config.search:
        _refuse_unlike(keys, bases)
        if not [axis for axis in axes if not composer.options(axis.key)]:
            bases = [_with_own_space(composer, base, fixed) for base in bases]
            keys += dict.fromkeys(axis.key for base in bases for axis in base.axes)
    elif intervals := [axis.key for axis in axes if not axis.choices]:
        raise UserError(
            f"A grid cannot cover the interval of {intervals[0]}. List values, use range(), "
            "or add search=optuna."
        )
    return Space(keys=keys, bases=bases)


def _require_search_for_its_keys(composer: Composer, fixed: list[str]) -> None:
    keys = [key for key in map(key_of, fixed) if key.split(".")[0] == "search"]
    groups = [word for word in fixed if composer.options(key_of(word))]
    if keys and "search" not in keys and not composer.compose(groups).get("search"):
        raise UserError(f"{keys[0]} is a setting of a search: add search=optuna.")


def _limit(trials: int) -> None:
    if trials > MOST_TRIALS:
        raise UserError(f"A sweep holds at most {MOST_TRIALS:,} trials. Sweep fewer values.")


def _combinations(axes: list[Axis]) -> Iterator[tuple[Point, list[str]]]:
    _limit(math.prod(len(axis.choices) for axis in axes))
    for row in itertools.product(*(axis.labels().items() for axis in axes)):
        pairs = list(zip(axes, row, strict=True))
        yield {a.key: label for a, (_, label) in pairs}, [a.word(text) for a, (text, _) in pairs]


def _linked(
    composer: Composer, fixed: list[str], composed: list[Axis], plain: list[Axis]
) -> list[Axis]:
    """The axes that some `${...}` reads, which Hydra must therefore see."""
    named = set[str]()
    for _, own in _combinations(composed) if plain else ():
        with suppress(UserError):  # reported with the other problems
            named |= _referred_to(OmegaConf.to_container(composer.compose([*fixed, *own])))
    linked = [axis for axis in plain if any(f".{name}." in f".{axis.key}." for name in named)]
    if intervals := [axis.key for axis in linked if not axis.choices]:
        raise UserError(
            f"Another setting refers to {intervals[0]} with ${{...}}, so it cannot be drawn from "
            "an interval. List its values."
        )
    return linked


def _referred_to(tree: Any) -> set[str]:
    """Aliases are kept in step without Hydra. A file of settings may set anything."""
    model = tree.get("model") or {}
    aliases = {f"model.{alias}" for alias in model.get("aliases") or ()}
    text = str([value for key, value in flatten(tree).items() if key not in aliases])
    names = re.findall(r"\$\{(?:oc\.select:)?\s*\.*([\w.]+)\s*[,}]", text)
    return {*names, *(f"model.{key}" for key in model.get("readers") or ())}


def _base(composer: Composer, words: list[str], chosen: Point, axes: list[Axis]) -> Base:
    config = composer.config([*words, *(axis.word(axis.extremes[0]) for axis in axes)])
    # As for a new run: `init_from` is looked up here, where a relative path means something.
    config = admit(config, folder_for(config.model_copy(update={"run_dir": None})))
    return Base(chosen=chosen, config=config, axes=axes)


def _with_own_space(composer: Composer, base: Base, fixed: list[str]) -> Base:
    """The model's `search_space`, less the keys that the command sets."""
    model = base.config.model
    assert model
    given = set(map(key_of, fixed))
    axes = [
        axis for axis in split(model.search_space, composer.options)[1] if axis.key not in given
    ]
    if not axes:
        raise UserError(
            f"model={model.name} has nothing left to search. Give a range, such as "
            "'lr=tag(log,interval(1e-4,1e-2))'."
        )
    return Base(chosen=base.chosen, config=base.config, axes=axes)


def _refuse_unlike(keys: list[str], bases: list[Base]) -> None:
    models = [base.config.model for base in bases]
    if not all(models):
        raise UserError("A search needs a model to train. Leave out search=optuna.")
    unlike = [key for key in keys if THE_QUESTION.fullmatch(key)]
    homes = [model.class_path.split(".") for model in models if model]
    if len({home[2] for home in homes if home[:2] == ["trainshed", "workloads"]}) > 1:
        unlike.append("model")
    if unlike:
        raise UserError(
            f"These values of {unlike[0]} have objectives that measure different things, so a "
            "search would only find the easiest. Run one search for each."
        )
