"""Which settings make a run the run that it is."""

from collections.abc import Mapping
from typing import Any

from trainshed.config.paths import is_path_key
from trainshed.config.schema import RunConfig

# Where and for how long a run trains, and who watches it, may change between its attempts.
CIRCUMSTANCES = (
    "hardware",
    "launcher",
    "micro_batch_size",
    "epochs",
    "max_steps",
    "refit",
    "checkpoint",
    "callbacks",
    "run_dir",
    "run_name",
    "parallel",
    "search",
    "detach",
    "dry_run",
    "python_path",
    "mlflow",
    "model.accepts",
    "model.aliases",
    "model.batch_sizes",
    "model.readers",
    "model.search_space",
    "trainer.detect_anomaly",
    "trainer.log_every_n_steps",
    "trainer.max_time",
    "trainer.num_sanity_val_steps",
    "trainer.profiler",
)


def flatten(tree: Mapping[str, Any], under: str = "") -> dict[str, Any]:
    """Nested keys as dotted ones."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{under}{key}.")
        else:
            flat[f"{under}{key}"] = value
    return flat


def is_circumstance(key: str) -> bool:
    if key.startswith("data.") and is_path_key(key.rpartition(".")[2]):
        return True  # the content is compared instead
    return any(f"{key}.".startswith(f"{name}.") for name in CIRCUMSTANCES)


def identity(config: RunConfig) -> dict[str, Any]:
    aliases = [f"model.{alias}" for alias in config.model.aliases] if config.model else []
    flat = flatten(config.dump())
    return {key: flat[key] for key in flat if not is_circumstance(key) and key not in aliases}


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """One indented line for each key whose value changed."""

    def show(value: object) -> object:
        return "null" if value is None else value

    return [
        f"  {key}: {show(before.get(key))} -> {show(now.get(key))}"
        for key in {**before, **now}
        if before.get(key) != now.get(key)
    ]
