"""Hydra's override grammar: parse it, write it, and say what an unknown key should have been."""

import difflib
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from trainshed.config.catalog import GROUPS
from trainshed.config.identity import flatten, select
from trainshed.config.secret_patterns import STARS
from trainshed.config.secrets import is_secret
from trainshed.errors import UserError, suggest

PATH_KEYS = ("data.path", "init_from", "run_dir", "hydra.run.dir", "hydra.sweep.dir")
CKPT_PATH = "ckpt_path"
CKPT_PATH_ADVICE = (
    "ckpt_path is not a key. To continue a run, use `trainshed resume RUN`. To start a new one "
    "from its weights, use init_from=RUN or init_from=FILE.ckpt."
)
_OPEN = ("trainer", "callbacks", "logger", "tags", "mlflow.tags")
_SYNONYMS = {  # what other tools call our keys
    "learning_rate": "lr",
    **dict.fromkeys(("max_epochs", "num_epochs"), "epochs"),
    **dict.fromkeys(("device", "accelerator"), "hardware"),
    "gpus": "devices",
}


def write(value: Any) -> str:
    """A Python value in the override grammar. Text stays text."""
    if value is None:
        return "null"
    if isinstance(value, bool | int | float):
        return str(value).lower()
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{write(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(write, value)) + "]"
    return QuotedString(str(value).replace("${", r"\${"), Quote.double).with_quotes()


def key_of(word: str) -> str:
    return word.partition("=")[0].lstrip("+~")


def parse(word: str) -> Override:
    key, equals, text = word.partition("=")
    if not key.strip():
        raise UserError(f"{word} has no key. Write KEY=VALUE without spaces.")
    if key in PATH_KEYS and equals and not text.strip("'\""):  # often an unset shell variable
        raise UserError(f"{key} is empty. Give it a path, or leave it out.")
    is_file = key in PATH_KEYS and text != "null" and _exists(text)
    if is_file or (key in (*PATH_KEYS, "run_name") and re.fullmatch(r"[\d_.eE+-]+", text)):
        word = f"{key}={write(text)}"  # a file's own name needs no quoting, and 1.10 is not 1.1
    try:
        return OverridesParser.create().parse_override(word)
    except HydraException as error:
        if not equals:
            hint = as_data_path(word) or "--help lists the keys."
            raise UserError(f"{word} is not of the form KEY=VALUE. {hint}") from None
        reason = str(error).splitlines()[0]
        if (starred := shown(word)) != word:
            word, reason = starred, "it holds a character that Hydra reads as syntax"
        raise UserError(f"{word} cannot be parsed ({reason}). {_quoting(word)}") from None


def as_data_path(text: str) -> str:
    """The hint for a file or folder that was named without its key."""
    return f"Did you mean data.path={shlex.quote(text)}?" if text and _exists(text) else ""


def _exists(text: str) -> bool:
    try:
        return Path(text).expanduser().exists()
    except (OSError, RuntimeError):
        return False


def shown(word: str) -> str:
    """A word that does not parse has no end that the scrubber could find."""
    key, _, text = word.partition("=")
    return f"{key}={STARS}" if is_secret(tuple(key_of(word).split(".")), text) else word


def _quoting(word: str) -> str:
    key, _, text = word.partition("=")
    value = re.sub(r"\\(?=\$\{.*\})", "", write(text))  # an interpolation stays one
    quoted = shlex.quote(f"{key}={value}")
    return f"Text with characters such as = , ! or ( needs quotes inside the shell's: {quoted}"


def single(word: str) -> Override:
    """Parse an override of one run."""
    override = parse(word)
    if override.is_sweep_override():
        word = shown(word)
        raise UserError(f"{word} names several values. Add -m to sweep them. {_quoting(word)}")
    return override


def is_sweep(word: str) -> bool:
    with suppress(UserError):  # reported where the word is used
        return parse(word).is_sweep_override()
    return False


def unknown_keys(
    values: list[Override], tree: dict[str, Any], *, top_only: bool = False
) -> Iterator[str]:
    for index, override in enumerate(values):
        key = override.key_or_group
        if key == CKPT_PATH and key not in tree and not str(override.input_line).startswith("+"):
            yield CKPT_PATH_ADVICE
        elif top_only and key.split(".")[0] in GROUPS:
            continue  # which keys a group has depends on a choice that is in doubt
        elif any(_is_within(key, earlier) for earlier in values[:index]):
            continue
        elif not (override.is_add() or override.is_force_add() or _has_place(key, tree)):
            yield f"{key} is not a key. {nearest_key(key, tree)}"


def _is_within(key: str, earlier: Override) -> bool:
    """Whether it names a part of a list that was just given, as data.joins.0.lag may."""
    rest = key.removeprefix(f"{earlier.key_or_group}.")
    return (
        rest != key
        and isinstance(given := earlier.value(), list)
        and select(given, rest) is not ...
    )


def _has_place(key: str, tree: dict[str, Any]) -> bool:
    """Whether the key exists, or lies under a mapping that users fill."""
    words = key.split(".")
    parents = (select(tree, ".".join(words[:depth])) for depth in range(1, len(words)))
    is_open = any(f"{key}.".startswith(f"{name}.") for name in _OPEN)
    is_open = is_open or any(each in ({}, None) for each in parents)
    return is_open or select(tree, key) is not ...


def nearest_key(key: str, tree: dict[str, Any]) -> str:
    keys = [*flatten(tree), *tree, *GROUPS]
    last = key.rsplit(".", 1)[-1]
    last = _SYNONYMS.get(last, last)
    if elsewhere := [name for name in keys if name.rsplit(".", 1)[-1] == last]:
        return f"Did you mean {' or '.join(dict.fromkeys(elsewhere))}?"
    return suggest(key, keys, likeness=0.6) or "--help lists the keys."


def mistaken_for(key: str, tree: dict[str, Any]) -> str:
    """The hint for a key that is one of the tree's but for a slip or its place; else nothing."""
    keys = [name for name in (*tree, *flatten(tree)) if not name.endswith((".name", ".kind"))]
    for word in dict.fromkeys((key.partition(".")[0], key.rpartition(".")[2])):
        word = _SYNONYMS.get(word, word)
        names = {name.rpartition(".")[2] for name in keys}
        alike = [name for name in names if abs(len(name) - len(word)) <= 2]
        if found := difflib.get_close_matches(word, alike, n=1, cutoff=0.8):
            return nearest_key(found[0], tree)
    return ""


def nearest_choice(group: str, value: str, options: list[str]) -> str:
    if group == "hardware" and value.lower().startswith(("gpu", "cuda")):  # "cpu" looks nearest
        return "hardware=auto, the default, takes a GPU if there is one."
    if group == "strategy" and value.startswith(("ddp", "fsdp", "deepspeed", "auto")):
        return f"Lightning's is trainer.strategy={value}."
    return (group == "data" and as_data_path(value)) or suggest(value, options, 20)
