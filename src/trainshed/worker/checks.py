"""The checks that need the model's and the data's own classes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from trainshed.config.identity import differences
from trainshed.config.parts import Settings
from trainshed.config.paths import named_paths
from trainshed.config.schema import DataModulePart, RunConfig
from trainshed.config.secrets import reveal
from trainshed.config.validation import extend_import_path, load_part, refuse, validate
from trainshed.contract.source import Changing, Converting, Prepared, Source, Travelling
from trainshed.contract.workload import Checking, Model
from trainshed.engine.monitor import check_monitor
from trainshed.errors import UserError
from trainshed.runs.inputs import in_work_dir
from trainshed.runs.paths import cache_folder
from trainshed.runs.provenance import Data
from trainshed.worker.hardware import hiding_unused_gpus


@dataclass
class Parts:
    config: RunConfig  # with its secrets
    source: Source
    model: tuple[Model, Settings] | None  # the class and its typed config


def load_parts(stored: RunConfig) -> Parts:
    """Locate and validate what the config names, with all problems reported together."""
    config = validate(RunConfig, reveal(stored.dump()))
    extend_import_path(config.python_path)
    if isinstance(config.data, DataModulePart):
        return _parts_of_project(config)
    problems: list[str] = []
    model = None
    with _collected(problems):
        source_class, data_config = load_part(config.data, "data")
    with _collected(problems):
        model = load_part(config.model, "model") if config.model else None
        if model and isinstance(model[0], Checking):
            model[0].check(config)
        if model:
            check_monitor(config, model[0])
    if config.strategy:
        from trainshed.market.backtest.portfolio import Strategy

        with _collected(problems):
            Strategy(stored.strategy)
    if config.trainer or config.callbacks:
        from trainshed.engine.ranks import CPU
        from trainshed.engine.trainer import build_trainer

        with _collected(problems):
            build_trainer(config, CPU)
    if config.loggers:
        from trainshed.engine.loggers import check_loggers

        with _collected(problems):
            check_loggers(config)
    refuse(problems)
    return Parts(config, source_class(data_config), model)


def _parts_of_project(config: RunConfig) -> Parts:
    """The user's own Lightning classes meet none of our interfaces, so ours stand in for them."""
    from trainshed.workloads.lightning.source import Inputs

    if not config.model:
        return Parts(config, Inputs(config), None)
    from trainshed.workloads.lightning.workload import Project  # which imports Lightning

    Project.check(config)
    return Parts(config, Inputs(config), (Project, Project.Config()))


@contextmanager
def _collected(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        problems.extend(str(error).splitlines())


def describe(source: Source, prepared: Prepared, before: Data | None) -> Data:
    """The facts that a run records about its data; other data than `before` is refused."""
    if isinstance(source, Changing):
        return source.describe(before)
    summary = json.loads(json.dumps(prepared.summary))
    data = Data(fingerprint=prepared.fingerprint, summary=summary, warnings=prepared.warnings)
    # A fingerprint is DATA-FEATURES. Older runs stored only DATA, so compare by prefix.
    if before and not data.fingerprint.startswith(before.fingerprint):
        if before.fingerprint.partition("-")[0] == data.fingerprint.partition("-")[0]:
            raise UserError(
                "The functions in data.features give other values than this run trained on. Undo "
                "the change to them, or to what they import or read, or start a new run; "
                "init_from carries the weights over."
            )
        changes = differences(
            before.summary | {"fingerprint": before.fingerprint[:12]},
            data.summary | {"fingerprint": data.fingerprint[:12]},
        )
        use, carrying = "trained on", "; init_from carries the weights over"
        if isinstance(source, Converting):
            use, carrying = "began with", ""
        fix = f"Point data.path at the original, or start a new run{carrying}."
        raise UserError("\n".join([f"The data is not what this run {use}:", *changes, fix]))
    return data


def check_request(text: str) -> None:
    """Answer `supervisor.checks.check_configs`: validate each config, and its data if the request
    asks.
    """
    request = json.loads(text)
    before = request["before"] and Data(**request["before"])
    problems: list[str] = []
    seen = []
    for tree in request["configs"]:
        with _collected(problems), in_work_dir(config := validate(RunConfig, tree)):
            parts, inputs = load_parts(config), (tree["data"], named_paths(config))
            if request.get("travels") and isinstance(parts.source, Travelling):
                parts.source.require_all_named()
            if request["data"] != "skip" and inputs not in seen:
                seen.append(inputs)
                write = request["data"] == "cache"
                with hiding_unused_gpus(parts.config.hardware):
                    prepared = parts.source.prepare(cache_folder(), write=write)
                # Unless it is needed, spare the fingerprint of what may be a million files.
                if before or not isinstance(parts.source, Converting | Changing):
                    describe(parts.source, prepared, before)
    refuse(problems)
