"""`trainshed ensemble`: finished forecasters, combined into one run."""

from typing import Annotated

import typer

from trainshed.cli.evaluate import is_override
from trainshed.cli.summary import print_summary
from trainshed.errors import UserError
from trainshed.runs.outputs import find_run, find_sweep


def ensemble(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN_OR_SWEEP",
            help="Folders or names. KEY=VALUE may follow: model.top=5 (the best trials of each "
            "sweep), model.weights=equal, strategy, run_dir or run_name.",
            show_default=False,
        ),
    ],
) -> None:
    """Combine forecasters, or a sweep's best trials, with weights chosen on validation."""
    from trainshed.sweeps.ensembles import make_ensemble

    settings = [word for word in words if is_override(word)]
    named = [word for word in words if word not in settings]
    if not named:
        raise UserError("Name the runs or sweeps to combine. `trainshed runs` lists them.")
    places = [find_sweep(word) or find_run(word).path for word in named]
    print_summary(make_ensemble(places, settings))
