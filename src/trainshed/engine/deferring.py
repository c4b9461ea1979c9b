"""Spare Lightning's import the metrics of torchmetrics, which take half of its time.

Lightning needs two base classes, but the package's `__init__` imports every metric, and with them
scipy.signal, matplotlib and, where it is installed, transformers. Here it runs only once something
asks for another name, so a user's callback still finds the whole of torchmetrics.
"""

import logging
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

NEEDED = {"__version__": "__about__", "Metric": "metric", "MetricCollection": "collections"}


def defer_torchmetrics() -> None:
    """Does nothing where Lightning has been imported already."""
    if "torchmetrics" in sys.modules or not (package := find_spec("torchmetrics")):
        return
    folders = [f"{folder}/utilities" for folder in package.submodule_search_locations or ()]
    if not (plots := PathFinder.find_spec("torchmetrics.utilities.plot", folders)):
        return

    def plot(*args: Any, **kwargs: Any) -> Any:
        return from_plots("plot_single_or_multi_val")(*args, **kwargs)

    _defer(package, _logger=logging.getLogger("torchmetrics"))
    from_plots = _defer(
        plots, _AX_TYPE=object, _PLOT_OUT_TYPE=object, plot_single_or_multi_val=plot
    )
    utilities = import_module("torchmetrics.utilities")  # first: it is in a cycle with `metric`
    vars(utilities)["plot"] = sys.modules[plots.name]
    for name, home in NEEDED.items():
        vars(sys.modules[package.name])[name] = getattr(import_module(f"torchmetrics.{home}"), name)


def _defer(spec: ModuleSpec, **meanwhile: Any) -> Callable[[str], Any]:
    """Enter a module without running it. Asked for a name that it lacks, it runs after all."""
    module = sys.modules[spec.name] = module_from_spec(spec)

    def from_whole(name: str) -> Any:
        if name.startswith("__") and name != "__all__":  # tools look for these in every module
            raise AttributeError(name)
        if vars(module).pop("__getattr__", None) and spec.loader:
            spec.loader.exec_module(module)
        return getattr(module, name)

    vars(module).update(meanwhile, __getattr__=from_whole)
    return from_whole
