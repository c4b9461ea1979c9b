"""Make the user's module and datamodule from their YAML files, as Hydra does."""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType, new_class
from typing import Any, TypeVar

from trainshed.config.instantiating import instantiate_part
from trainshed.config.schema import Part, RunConfig
from trainshed.errors import UserError, suggest

T = TypeVar("T")
PACKAGES = ("lightning.pytorch", "pytorch_lightning")  # one library, whose classes do not mix
_HYDRA_KEYS = ("_target_", "_partial_", "_convert_", "_recursive_", "_args_")


def tree_of(part: Part) -> dict[str, Any]:
    return {"_target_": part.class_path} | part.settings


def build(config: RunConfig, batch_size: int | None, run: Path) -> tuple[Any, Any]:
    """The module and the datamodule, if any. `batch_size` is what the loaders take."""
    assert config.model
    trees = {"data": tree_of(config.data), "model": tree_of(config.model)}
    for tree in trees.values():
        if batch_size and tree.get("batch_size") in ("auto", config.loader_batch_size):
            tree["batch_size"] = batch_size
    # The data comes first, as in lightning-hydra-template: either may draw random numbers.
    data = instantiate_part(trees["data"], "data", run) if config.data.class_path else None
    module = instantiate_part(trees["model"], "model", run)
    package = package_of(module)
    if data is not None and not isinstance(data, package.LightningDataModule):
        raise UserError(
            f"data._target_={config.data.class_path} is no LightningDataModule of "
            f"{package.__name__}, which the model uses."
        )
    return module, data


def package_of(module: object) -> ModuleType:
    """That of a module or its class."""
    kind = module if isinstance(module, type) else type(module)
    for base in kind.__mro__:
        if base.__name__ == "LightningModule" and base.__module__.startswith(PACKAGES):
            return importlib.import_module(next(filter(base.__module__.startswith, PACKAGES)))
    raise UserError(
        f"model._target_ gives a {kind.__name__}, which is no LightningModule. The YAML of a "
        "forecaster or an agent needs name, accepts and batch_sizes: see docs/extending.md."
    )


def also_derived(kind: type[T], base: type) -> type[T]:
    """One of our classes, such that the Trainer of `base`'s package accepts it."""
    return kind if issubclass(kind, base) else new_class(kind.__name__, (kind, base))


def mistakes_in(node: Any, key: str) -> Iterator[str]:
    """Each `_target_` that does not exist, and each key that it does not take. Nothing is built."""
    if isinstance(node, dict) and "_target_" in node:
        try:
            target = find_target(str(node["_target_"]), f"{key}._target_")
            yield from _wrong_arguments(target, node, key)
        except UserError as error:
            yield str(error)
        if node.get("_recursive_") is False:  # the class builds the rest, perhaps with more keys
            return
    if isinstance(node, dict | list):
        for name, each in node.items() if isinstance(node, dict) else enumerate(node):
            yield from mistakes_in(each, f"{key}.{name}")


def find_target(dotted: str, key: str) -> Any:
    """As Hydra finds it, but an error inside the user's file stays that error."""
    found: Any = None
    words = dotted.split(".")
    for depth, word in enumerate(words, start=1):
        name = ".".join(words[:depth])
        if not word.isidentifier():
            raise UserError(f"{key}={dotted} must have the form module.Class.")
        if depth > 1 and hasattr(found, word):
            found = getattr(found, word)
            continue
        try:
            found = importlib.import_module(name)
        except ModuleNotFoundError as error:
            if error.name != name or depth == 1:
                raise UserError(
                    f"{key}={dotted} cannot be imported: {error}. Install what is missing, or "
                    "name the folder of your own module: 'python_path=[FOLDER]'."
                ) from None
            hint = suggest(word, dir(found), most=0)
            raise UserError(
                f"{key}={dotted}: {name.rpartition('.')[0]} has no {word}. {hint}".strip()
            ) from None
    if not callable(found):
        raise UserError(f"{key}={dotted} is neither a class nor a function.")
    return found


def _wrong_arguments(target: Any, node: dict[str, Any], key: str) -> Iterator[str]:
    # Lightning's classes and torch's give `__new__` or `__call__` a signature that takes anything.
    try:
        is_class = isinstance(target, type) and inspect.isfunction(target.__init__)  # type: ignore[misc]
        signature = inspect.signature(target.__init__ if is_class else target)
    except ValueError:  # written in C
        return
    parameters = list(signature.parameters.values())[1 if is_class else 0 :]
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    names, given = [p.name for p in named], [name for name in node if name not in _HYDRA_KEYS]
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        for name in (name for name in given if name not in names):
            hint = suggest(str(name), names)
            yield f"{key}.{name} is not an argument of {node['_target_']}. {hint}".strip()
    if not (node.get("_partial_") or node.get("_args_")):
        for name in (p.name for p in named if p.default is p.empty and p.name not in given):
            yield f"{node['_target_']} needs {name}: add +{key}.{name}=..., or put it in the YAML."
