"""Check values against a typed config, and say what is wrong in the user's own keys."""

import difflib
import importlib
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from trainshed.config.paths import frozen_folders
from trainshed.config.schema import Part, is_own_class
from trainshed.config.secrets import blanked, reveal, scrubber
from trainshed.errors import UserError, suggest

Model = TypeVar("Model", bound=BaseModel)


def refuse(problems: Iterable[str]) -> None:
    """Raise one error that holds every problem, if there is any."""
    if lines := list(dict.fromkeys(problems)):
        raise UserError("\n".join(lines))


@contextmanager
def collect_problems(problems: list[str]) -> Iterator[None]:
    """Note a `UserError` for `refuse`, and go on."""
    try:
        yield
    except UserError as error:
        problems += str(error).splitlines()


def validate(config_class: type[Model], values: Mapping[str, Any], under: str = "") -> Model:
    try:
        return config_class.model_validate(values)
    except ValidationError as error:
        problems = [_describe(problem, config_class, under) for problem in error.errors()]
        raise UserError(scrubber()("\n".join(problems))) from None


def _describe(problem: ErrorDetails, config_class: type[BaseModel], under: str) -> str:
    key = ".".join(str(word) for word in (under, *problem["loc"]) if word != "")
    value, context = problem["input"], problem.get("ctx", {})
    reason = str(context.get("error") or problem["msg"].replace("Input should", "must"))
    match problem["type"]:
        case "extra_forbidden":
            siblings = _keys_at(config_class, problem["loc"][:-1])
            return f"{key} is not a key. {suggest(str(problem['loc'][-1]), siblings)}".strip()
        case "missing":
            return f"{key} needs a value: add {key}=..."
        case "literal_error":
            reason = "is not a choice. " + suggest(
                str(value), re.findall("'(.*?)'", context["expected"])
            )
    if isinstance(value, Mapping):  # a rule about several keys
        return f"{key}: {reason}" if key else reason
    shown = blanked({key.rpartition(".")[2]: value}, key.rpartition(".")[0]).popitem()[1]
    return f"{key}={'null' if value is None else shown}: {reason}"


def _keys_at(config_class: Any, path: tuple[int | str, ...]) -> list[str]:
    for word in path:
        field = getattr(config_class, "model_fields", {}).get(word)
        config_class = field.annotation if field else None
    classes = get_args(config_class) or [config_class]  # one of several, as `scheduler` is
    return list({name: None for each in classes for name in getattr(each, "model_fields", ())})


def extend_import_path(folders: Iterable[str]) -> None:
    """Make users' modules importable. They come last, so that they hide no installed package."""
    sys.path.extend(folder for folder in (*frozen_folders(), *folders) if folder not in sys.path)


def locate(dotted: str, key: str) -> Any:
    """Import the class or function that `key` names.

    Hydra's `get_object` would load Hydra into every worker, log its own error, and turn a mistake
    in the user's module into an ImportError.
    """
    module_name, _, name = dotted.rpartition(".")
    if not module_name or dotted.startswith("."):
        raise UserError(f"{key}={dotted} must have the form module.Class.")
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise UserError(
            f"{key}={dotted} cannot be imported: {error}. Install what is missing, or name the "
            "folder of your own module: 'python_path=[FOLDER]'."
        ) from None
    if not hasattr(module, name):
        nearest = difflib.get_close_matches(name, dir(module), n=1)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        raise UserError(f"{key}={dotted}: {module_name} has no {name}.{hint}")
    return getattr(module, name)


def load_part(part: Part, key: str) -> tuple[Any, Any]:
    """The class that a group's YAML names, and its validated `Config`."""
    part_class = locate(part.class_path, f"{key}._target_")
    if not hasattr(part_class, "Config"):
        raise UserError(
            f"{key}._target_={part.class_path} has no Config attribute. "
            "docs/extending.md shows what such a class needs."
        )
    settings = reveal({key: part.settings})[key] if is_own_class(part.class_path) else part.settings
    return part_class, validate(part_class.Config, settings, under=key)
