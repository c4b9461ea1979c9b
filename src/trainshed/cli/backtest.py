"""`trainshed backtest`: a run's stored forecasts, traded with another strategy or other costs."""

from pathlib import Path
from typing import Annotated

import typer

from trainshed.cli.summary import print_summary
from trainshed.errors import UserError
from trainshed.runs.outputs import find_run
from trainshed.runs.paths import local_path


def backtest(
    run: Annotated[
        str,
        typer.Argument(help="A forecaster's folder, name or MLflow run ID.", show_default=False),
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KEY=VALUE",
            help="Such as strategy=top_k, strategy.k=5, data.costs=2, run_dir or run_name. "
            "The strategies are threshold, long_short, top_k and vol_target.",
        ),
    ] = None,
    multirun: Annotated[
        bool,
        typer.Option("--multirun", "-m", help="Sweep over a,b,c and choose on validation."),
    ] = False,
    config_dir: Annotated[
        list[Path] | None, typer.Option(help="Also find your own strategy/NAME.yaml here.")
    ] = None,
) -> None:
    """Trade a run's stored forecasts with another strategy or other costs."""
    from trainshed.config.compose import Composer
    from trainshed.sweeps import backtests

    folders = tuple(local_path(folder, "--config-dir") for folder in config_dir or ())
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"The config folder {folder} does not exist.")
    composer, words = Composer(extra=folders), overrides or []
    if multirun:
        backtests.sweep_backtests(find_run(run), words, composer)
    else:
        print_summary(backtests.backtest(find_run(run), words, composer))
