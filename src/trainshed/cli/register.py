"""`trainshed register`: put a run's model in MLflow's registry."""

from typing import Annotated

import typer

from trainshed.config.labels import name_and_alias, registry_problem
from trainshed.errors import UserError
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import find_run, find_sweep, require_same_trading
from trainshed.runs.sweep_record import read_record


def register(
    run: Annotated[str, typer.Argument(help="A finished run, or a sweep for its winner.")],
    name: Annotated[str, typer.Argument(help="The registered model, which is created if new.")],
    alias: Annotated[
        str | None, typer.Option(metavar="A", help="Point this alias, such as champion, at it.")
    ] = None,
) -> None:
    """Put a run's model in MLflow's registry, as a version of NAME."""
    from trainshed.workloads.loading import with_model

    if alias is None:
        name, alias = name_and_alias(name)
    if problem := registry_problem(name, alias):
        raise UserError(problem)
    found = with_model(named := _run_or_winner(run))
    require_same_trading(named, found)
    from trainshed.tracking.registering import sync_and_register  # slow, so after the refusals

    version, is_new = sync_and_register(found, name, alias)
    print(f"{found.shown} is {'now' if is_new else 'already'} version {version} of {name}.")
    print(f"Use it as models:/{name}{f'@{alias}' if alias else f'/{version}'}")


def _run_or_winner(word: str) -> RunDir:
    if not (sweep := find_sweep(word)):
        return find_run(word)
    if not (winner := read_record(sweep).winner):
        raise UserError(f"The sweep {RunDir(sweep).shown} has no winner. Name one of its trials.")
    return RunDir(sweep / winner)
