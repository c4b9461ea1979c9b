"""The `logger` group: Lightning loggers that write beside MLflow, inside the run's folder."""

import csv
import inspect
import time
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from lightning.pytorch.utilities import rank_zero_only

from trainshed.config.schema import Part, RunConfig
from trainshed.config.validation import collect_problems, locate, refuse
from trainshed.engine.trainer import instantiated
from trainshed.errors import UserError, require_extra, suggest
from trainshed.runs.directory import RunDir

PACKAGES = ("lightning.pytorch", "pytorch_lightning")


class _StoredConfigOnly:
    """A module's own hyper-parameters may hold a secret. The run's config.yaml holds none."""

    unsent: list[dict[str, Any]]

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        if self.unsent:
            super().log_hyperparams(self.unsent.pop())  # type: ignore[misc]

    def save(self) -> None:
        self.log_hyperparams()  # Lightning asks only for a module that has saved some
        super().save()  # type: ignore[misc]


class _KeepingRows:
    """CSVLogger deletes the metrics.csv that it finds, so the file waits beside its folder."""

    log_dir: str
    _is_open = False

    @property
    def experiment(self) -> Any:
        if self._is_open or getattr(rank_zero_only, "rank", 0) != 0:
            return super().experiment  # type: ignore[misc]
        self._is_open, folder = True, Path(self.log_dir)
        file, aside = folder / "metrics.csv", folder.with_name(f".{folder.name}.csv")
        if file.exists() and not aside.exists():  # or an attempt was killed right here
            file.replace(aside)
        for outdated in (file, folder / "hparams.yaml"):
            outdated.unlink(missing_ok=True)
        writer = super().experiment  # type: ignore[misc]
        if aside.exists():
            for step, row in _rows_in(aside):
                writer.log_metrics(row, step)
            writer.save()
            aside.unlink()
        return writer


class _KeepingEvents:
    """tensorboardX names a file by the second, and overwrites one of the same name."""

    log_dir: str

    def finalize(self, status: str) -> None:
        super().finalize(status)  # type: ignore[misc]
        if any(Path(self.log_dir).glob(f"events.*.{int(now := time.time())}.*")):
            time.sleep(1 - now % 1)


def _rows_in(file: Path) -> Iterator[tuple[str, dict[str, str]]]:
    with file.open(newline="") as lines:
        rows = csv.DictReader(line for line in lines if line.endswith("\n"))  # a kill cuts the last
        yield from ((row["step"], row) for row in rows)


def check_loggers(config: RunConfig, package: str = PACKAGES[0]) -> None:
    """Without building them, since some open a connection or a folder at once."""
    problems: list[str] = []
    for key, part in config.loggers.items():
        with collect_problems(problems):
            _class_of(key, part, import_module(package))
    refuse(problems)


def build_loggers(config: RunConfig, run: RunDir, package: str = PACKAGES[0]) -> list[Any]:
    """Call it on every rank. Lightning's own loggers are taken from `package`."""
    lightning = import_module(package)
    return [_logger(key, part, run, lightning) for key, part in config.loggers.items()]


def _logger(key: str, part: Part, run: RunDir, lightning: ModuleType) -> Any:
    base, known = _class_of(key, part, lightning), lightning.loggers
    arguments, takes = instantiated(part.settings, key, run), inspect.signature(base).parameters
    is_theirs = "://" in (folder := str(arguments.get("save_dir") or ""))
    if "save_dir" in takes and not is_theirs:
        arguments["save_dir"] = str(run.logs / folder)
    keepers = {known.CSVLogger: _KeepingRows, known.TensorBoardLogger: _KeepingEvents}
    if mixins := [mixin for kind, mixin in keepers.items() if issubclass(base, kind)]:
        # Without a version, each attempt would begin a folder of its own.
        fixed = {"name": key.removeprefix("logger."), "version": ""}
        arguments = {name: fixed[name] for name in fixed if name in takes} | arguments
        if arguments.get("version", "") is None:
            arguments["version"] = ""
    members = {"unsent": [run.config().dump()], "__module__": base.__module__}
    try:
        return type(base.__name__, (_StoredConfigOnly, *mixins, base), members)(**arguments)
    except (ImportError, TypeError, ValueError) as error:
        raise UserError(f"{key} cannot be built: {error}") from None


def _class_of(key: str, part: Part, lightning: ModuleType) -> Any:
    target = part.class_path
    for name in (name for name in PACKAGES if part.class_path.startswith(f"{name}.")):
        target = lightning.__name__ + part.class_path.removeprefix(name)
    found = locate(target, f"{key}._target_")
    if not (isinstance(found, type) and issubclass(found, lightning.loggers.Logger)):
        raise UserError(f"{key}._target_={part.class_path} is no Logger of {lightning.__name__}.")
    if issubclass(found, lightning.loggers.TensorBoardLogger) and not find_spec("tensorboard"):
        require_extra("tensorboard", ["tensorboardX"], user="The TensorBoard logger")
    takes = inspect.signature(found).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in takes.values()):
        refuse(
            f"{key}.{name} is not an argument of {found.__name__}. {suggest(name, takes)}".strip()
            for name in part.settings
            if name not in takes
        )
    return found
