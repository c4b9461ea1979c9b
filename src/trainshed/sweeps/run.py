"""Run a grid's trials one after another, each in a fresh worker."""

from pathlib import Path

from trainshed.config.errors import UserError
from trainshed.launchers.checking import check
from trainshed.launchers.console import Console
from trainshed.launchers.launch import Launched, dry_run, launch
from trainshed.launchers.watching import Watcher
from trainshed.runs.directory import RunDir
from trainshed.sweeps.grid import Grid


def run_grid(grid: Grid, watcher: Watcher) -> list[Launched]:
    """A trial that fails does not stop the others; a signal does."""
    for trial in grid.trials:
        dry_run(trial)
    check(grid.trials, data="cache")
    sweep, console, ended = grid.save(), Console(), []
    for number, trial in enumerate(grid.trials, start=1):
        console.say(f"\nTrial {number} of {len(grid.trials)}: {trial.run_name}")
        try:
            ended.append(launch(trial, watcher, sweep))
        except UserError as error:
            console.say(f"Error: {error}")
            ended.append(Launched(RunDir(Path(str(trial.run_dir))), 2))
        if watcher.wants_stop:
            break
    return ended
