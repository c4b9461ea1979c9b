"""`${oc.env:NAME}` gives text. For trainshed's own keys it is read as if it stood in the command.

The user's own classes get the text, as under Hydra, since only they know their arguments' types.
"""

import re
from contextlib import suppress
from typing import Any

from omegaconf import DictConfig, OmegaConf

from trainshed.config import overrides
from trainshed.config.identity import select
from trainshed.config.paths import is_path_key
from trainshed.config.schema import RunConfig, is_own_class
from trainshed.config.secret_patterns import Keys, map_values
from trainshed.config.secrets import is_secret
from trainshed.errors import UserError

_TEXT_KEYS = re.compile(
    r"run_dir|run_name|init_from|work_dir|monitor\..*|mlflow\.(?!enabled).*|(tags|python_path)\..*"
)
_PARTS = ("model", "data", "launcher")
_READ_BY_US = re.compile(r"trainer\.\w+|(model|data)\.batch_sizes?(\.\w+)?")


def decode(tree: DictConfig, written: dict[str, Any], whole: dict[str, Any] | None = None) -> None:
    """Set the keys that the environment gives to numbers and the like, so that copies get those.

    `written` is the unresolved tree. If that is only an override, `whole` is what it goes into.
    """

    def visit(path: Keys, _: Keys, text: str | int) -> None:
        if not (str(text).startswith("${") and _is_typed(path, whole or written)):
            return
        value = OmegaConf.select(tree, key := ".".join(path))
        is_plain = isinstance(value, str) and not is_secret(path, value)
        if is_plain and (typed := _typed(value, path)) != value:
            OmegaConf.update(tree, key, typed, merge=False)

    if "oc.env" in str(written):
        map_values(written, visit)


def _is_typed(path: Keys, tree: dict[str, Any]) -> bool:
    key = ".".join(path)
    if path[0] not in RunConfig.model_fields or path[0] in ("callbacks", "logger"):
        return False
    if _TEXT_KEYS.fullmatch(key) or (path[0] == "data" and any(map(is_path_key, path))):
        return False
    targets = (select(tree, ".".join([*path[:depth], "_target_"])) for depth in range(1, len(path)))
    is_own = any(target is not ... and is_own_class(target) for target in targets)
    return not is_own or bool(_READ_BY_US.fullmatch(key))


def _typed(text: str, path: Keys) -> Any:
    """A part's key may take text, so there 007 and TRUE stay. Its `Config` can still read them."""
    with suppress(UserError):
        override = overrides.single(f"value={text}")
        value = override.value()
        if isinstance(value, str) or "${" in text or not text:
            return text
        is_changed = not isinstance(value, list | dict) and overrides.write(value) != text
        return text if is_changed and path[0] in _PARTS else value
    return text
