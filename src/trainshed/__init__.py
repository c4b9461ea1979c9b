"""Train on whatever hardware is at hand, never lose the run, and get an honest verdict.

The names in `__all__` are the Python API. Every module but `trainshed.prefect` is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainshed.api import train
    from trainshed.market.reading import read_bars
    from trainshed.tracking.loading import load

__all__ = ["load", "read_bars", "train"]

# Imported on first use, so that a command loads only what it needs.
_HOMES = {
    "load": "trainshed.tracking.loading",
    "read_bars": "trainshed.market.reading",
    "train": "trainshed.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trainshed' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
