"""A model's settings that have a second name, or are read from a file.

A model's YAML declares both. `readers` maps a key that names a file to a function from the file's
bytes to values by key. `aliases` maps a key of the model to the root key that it stands for.
"""

from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override

from trainshed.config import overrides
from trainshed.config.identity import flatten
from trainshed.config.schema import is_module
from trainshed.config.validation import locate, refuse
from trainshed.errors import UserError

MOST_BYTES = 1 << 20


def expand_aliases(values: list[Override], tree: Mapping[str, Any]) -> list[Override]:
    """The overrides for `tree`, rewritten so as to leave no file to read and no alias to follow."""
    model = tree.get("model")
    if not isinstance(model, dict) or is_module(model):
        return values
    aliases = {f"model.{alias}": key for alias, key in _declared(model, "aliases").items()}
    flat, from_files, cleared = flatten(tree), [], []
    for key, reader in _declared(model, "readers").items():
        if (name := (flat | _given(values)).get(f"model.{key}")) is not None:
            from_files += _read(f"model.{key}", str(name), reader)
            cleared.append(_override(f"model.{key}", None))
    given = [*_by_both_names(from_files, aliases), *_by_both_names(values, aliases)]
    refuse(_conflicts(aliases, flat, _given(given)))
    return [*given, *cleared]


def _declared(model: dict[str, Any], name: str) -> dict[str, str]:
    return model[name] if isinstance(model.get(name), dict) else {}


def _given(values: list[Override]) -> dict[str, Any]:
    return flatten({each.key_or_group: each.value() for each in values if not each.is_delete()})


def _override(key: str, value: Any) -> Override:
    return overrides.parse(f"{key}={overrides.write(value)}")


def _read(key: str, name: str, reader: str) -> list[Override]:
    try:
        with Path(name).expanduser().open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise UserError("it is over 1 MB, which is too large for a file of settings.")
        values = locate(reader, "model.readers")(content)
    except OSError as error:
        raise UserError(f"{key}={name} cannot be read: {error.strerror}.") from None
    except UserError as error:
        raise UserError("\n".join(f"{key}={name}: {x}" for x in str(error).splitlines())) from None
    return [_override(*item) for item in values.items()]


def _by_both_names(values: list[Override], aliases: dict[str, str]) -> list[Override]:
    given, added = _given(values), []
    for alias, key in aliases.items():
        named = [given[name] for name in (alias, key) if name in given]
        if named and named[0] != named[-1]:
            raise UserError(f"{alias} and {key} are one setting. Give only one of them.")
        if named:
            text = overrides.write(named[0]).replace(r"\${", "${")  # an interpolation stays one
            added += [overrides.parse(f"{name}={text}") for name in (alias, key)]
    return [*values, *added]


def _conflicts(
    aliases: dict[str, str], flat: dict[str, Any], given: Container[str]
) -> Iterator[str]:
    for alias, key in aliases.items():
        if key not in given and flat.get(alias) not in (f"${{{key}}}", flat.get(key)):
            yield (
                f"{alias} and {key} are one setting, but the YAML files have {flat.get(alias)} and "
                f"{flat.get(key)}. Set {key} there, and leave {alias} out."
            )
