"""The verbs. Each imports what it needs when it is called, so that `--help` is quick."""

from importlib import metadata
from typing import Annotated

import typer

from trainshed.cli import runs, use
from trainshed.cli.compare import compare
from trainshed.cli.hardware import hardware
from trainshed.cli.inspect import inspect

app = typer.Typer(
    help="Train on whatever hardware is at hand, never lose the run, and get an honest verdict.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"trainshed {metadata.version('trainshed')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    from trainshed.tracking.database import try_to_relocate_store

    try_to_relocate_store()  # any command mends a moved store, for MLflow's own tools too


# main.py hands these two to train.py; they stand here for the list of verbs.
app.command("train", help="Train a model. `trainshed train --help` lists the choices.")(
    lambda: None
)
app.command("preprocess", help="Prepare data ahead of time; takes train's keys.")(lambda: None)
for verb in (inspect, hardware, runs.runs, runs.logs, runs.stop, runs.resume, runs.pull, runs.sync):
    app.command()(verb)
app.command()(compare)
app.command()(use.predict)
app.command()(use.export)


@app.command()
def ui(
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: the first free one from 5000.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open it in a browser.")] = True,
) -> None:
    """Serve MLflow's UI for the runs' store, on this machine only."""
    from trainshed.tracking.ui import serve

    serve(port, browser=browser)
