"""Hydra's `instantiate`, for a config whose values are resolved already."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from trainshed.errors import UserError

RUN_FOLDER = "run://"  # begins a path inside the run, whose folder only the worker knows


def instantiate_part(tree: Any, key: str, run: Path = Path(), **options: Any) -> Any:
    """An error in the user's constructor is raised as it is, without Hydra's around it."""
    # Imported here, so that a worker with nothing to build does not load Hydra.
    from hydra.errors import InstantiationException
    from hydra.utils import instantiate

    try:
        return instantiate(_for_hydra(tree, run), **options)
    except InstantiationException as error:
        cause: BaseException = error
    while isinstance(cause, InstantiationException) and cause.__cause__:
        cause = cause.__cause__
    if isinstance(cause, InstantiationException):
        raise UserError(f"{key} cannot be built: {cause}")
    raise cause


def _for_hydra(value: Any, run: Path) -> Any:
    if isinstance(value, dict):
        return {key: _for_hydra(each, run) for key, each in value.items()}
    if isinstance(value, list):
        return [_for_hydra(each, run) for each in value]
    if isinstance(value, str) and value.startswith(RUN_FOLDER):
        value = str(run / value.removeprefix(RUN_FOLDER))
    if isinstance(value, str) and ("${" in value or "???" in value):  # which Hydra would read again
        return {"_target_": "urllib.parse.unquote", "string": quote(value)}
    return value
