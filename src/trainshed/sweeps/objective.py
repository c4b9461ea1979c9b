"""The keys that decide what a run's objective measures. Runs that differ in one do not compare."""

import re

from trainshed.config.paths import is_path_key
from trainshed.config.schema import ModulePart, RunConfig

_OF_BUILT_IN_DATA = re.compile(
    r"data(\.(path|target|label|horizon|split|fold|symbols|resample|hours|costs|standardize"
    r"|min_count|max_words)(\..*)?)?"
)
# Of the user's own loaders only the arguments' names are known.
_OF_OWN_DATA = re.compile(
    r"(.*[._])?(splits?|folds?|val|valid|validation|holdout|horizon)([._].*)?"
    r"|(dataset(_name|\.name|\._target_)?|target|label|task(_name)?)"
)
_ONLY_LOADS = re.compile(r"batch_size|worker|shuffle|pin_memory|prefetch")
_LIMITS = ("trainer.limit_val_batches", "trainer.overfit_batches", "trainer.fast_dev_run")


def picks_validation_data(key: str, config: RunConfig) -> bool:
    """For the user's own module. Its files are left to the data's fingerprint."""
    part, _, name = key.partition(".")
    if part != ("data" if config.data.class_path else "model"):
        return key in _LIMITS
    if name == "_target_":
        return part == "data"
    return bool(_OF_OWN_DATA.fullmatch(name) and not only_loads(name))


def only_loads(key: str) -> bool:
    return bool(_ONLY_LOADS.search(key))


def defines_objective(key: str, config: RunConfig) -> bool:
    """For a search, which must know before any trial has run."""
    if key.partition(".")[0] == "monitor":
        return True
    if not isinstance(config.model, ModulePart):
        return bool(_OF_BUILT_IN_DATA.fullmatch(key))
    is_data = key == "data" or (key.startswith("data.") and is_path_key(key.rpartition(".")[2]))
    return is_data or picks_validation_data(key, config)
