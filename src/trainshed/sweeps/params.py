"""What Hydra's own keys add to a sweep's command: `hydra.sweeper.params` and `hydra.sweep.dir`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from trainshed.config import hydra_keys, overrides
from trainshed.config.compose import Composer
from trainshed.config.loading import unresolved
from trainshed.config.overrides import key_of
from trainshed.errors import UserError
from trainshed.sweeps.space import combinations, split_axes


def with_hydra_keys(composer: Composer, words: Sequence[str]) -> list[str]:
    """The command, with the params as its first words and the folder as its `run_dir`."""
    given, settings = set(map(key_of, words)), composer.settings(_first_trial(composer, words))
    params = {key: text for key, text in settings.params.items() if key_of(key) not in given}
    whole = [*(_word(composer, *each, words) for each in params.items()), *words]
    settings = composer.settings(_first_trial(composer, whole)) if params else settings
    _refuse_disagreement(composer, whole, given, (params, settings.sweep_dir))
    written = _written(composer, whole) if settings.sweep_dir else {}
    if text := hydra_keys.folder(settings, written, words, sweeps=True):
        facts = composer.facts(written, words)
        facts["runtime"]["choices"] |= composer.chosen(_first_trial(composer, whole)).choices
        folder = hydra_keys.checked_folder(composer.interpolate(text, written, facts))
        whole.append(f"run_dir={overrides.write(folder)}")
    return whole


def _first_trial(composer: Composer, words: Sequence[str]) -> list[str]:
    fixed, axes = split_axes(words, composer.options)
    return [*fixed, *(axis.word(axis.extremes[0]) for axis in axes)]


def _written(composer: Composer, words: Sequence[str]) -> dict[str, Any]:
    return unresolved(composer.compose(_first_trial(composer, words)))


def _word(composer: Composer, key: str, text: str, words: Sequence[str]) -> str:
    """An interpolation may give the values, as in range(${n}). Any other is left to each trial."""
    word = f"{key}={text}".replace(r"\${", "${")
    if "${" in text and not overrides.is_sweep(word):
        with suppress(UserError):  # it may read a key that only the params add
            facts = composer.facts(written := _written(composer, words), words)
            resolved = f"{key}={composer.interpolate(text, written, facts)}"
            return resolved if overrides.is_sweep(resolved) else word
    return word


def _refuse_disagreement(
    composer: Composer, words: list[str], given: set[str], taken: tuple[dict[str, str], str]
) -> None:
    """Each choice of a group that is swept may have a `hydra` block, and a sweep can follow one."""
    fixed, axes = split_axes(words, composer.options)
    groups = [axis for axis in axes if composer.options(axis.key)]
    for _, own in combinations(groups) if groups else ():
        try:
            settings = composer.settings([*fixed, *own])
        except UserError:
            continue  # reported with the other problems
        choice, key = " ".join(own), hydra_keys.PARAMS
        if {k: v for k, v in settings.params.items() if key_of(k) not in given} != taken[0]:
            raise UserError(
                f"{choice} has other {key} than the rest of this sweep. Sweep it by itself, or "
                f"add {key}=null and give the values in the command."
            )
        if settings.sweep_dir != taken[1] and "run_dir" not in given:
            raise UserError(
                f"{choice} has another hydra.sweep.dir than the rest of this sweep. Name the "
                "folder in the command: hydra.sweep.dir=FOLDER."
            )
