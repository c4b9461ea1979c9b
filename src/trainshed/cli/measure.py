"""`trainshed hardware --measure`."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from trainshed.cli.profile_file import ProfileFile
from trainshed.config.catalog import choices
from trainshed.config.compose import Composer
from trainshed.config.schema import RunConfig
from trainshed.errors import RunError, UserError
from trainshed.hardware.choice import Choice, choose
from trainshed.hardware.measured import Measurement, best, sizes_from
from trainshed.hardware.probe import probe
from trainshed.launchers.local import PYTHON, require_data
from trainshed.runs.events import Ended, Said, split_line
from trainshed.runs.paths import refuse_url


def measure(overrides: list[str], folder: Path, name: str, *, force: bool) -> None:
    if name in choices("hardware") or not re.fullmatch(r"[A-Za-z][\w-]*", name):
        raise UserError(f"--name {name}: choose a plain word that is no built-in profile's name.")
    refuse_url(folder, "--config-dir")
    folder = folder.expanduser()
    config = Composer(extra=(folder.absolute(),) if folder.is_dir() else ()).config(overrides)
    assert config.model
    require_data(config)
    one_device = config.hardware.model_copy(update={"devices": 1})
    hardware = choose(one_device, probe(), config.model.batch_sizes)
    profile = ProfileFile(folder, config.hardware, hardware, name)
    profile.make_way(model := config.model.name, force=force)

    device = hardware.actual if hardware.gpus else f"{hardware.threads} CPU thread(s)"
    print(*hardware.notes, f"Measuring {model} on {device}.", sep="\n", flush=True)
    found = list(_shown(measurements(config, hardware)))
    profile.write(model, sizes := sizes_from(found, usual := hardware.batch_size))
    print(
        f"\nNo size is clearly faster than {best(found).batch_size}.\nWrote {profile.path}: "
        f"batch_size={sizes.batch_size}, micro_batch_size={sizes.micro_batch_size}."
    )
    if sizes.batch_size > usual:
        print(f"The usual batch here is {usual}. A larger one learns differently: check val/loss.")
    words = [word for word in overrides if not word.startswith("hardware")]
    command = shlex.join(["--config-dir", str(folder), *words, f"hardware={name}"])
    print(f"Use it with: trainshed train {command}")


def _shown(found: Iterator[Measurement]) -> Iterator[Measurement]:
    """Each row as it comes, since a size takes seconds."""
    for index, each in enumerate(found):
        if not index:
            print(f"{'batch':>7}  {'samples/s':>10}  {'peak MiB':>8}  precision")
        figures = f"{each.batch_size:>7}  {each.samples_per_second:>10,.0f}  {each.peak_mib:>8,}"
        print(f"{figures}  {each.precision}", flush=True)
        yield each


def measurements(config: RunConfig, hardware: Choice) -> Iterator[Measurement]:
    """From a fresh process, which has a worker's environment and may be killed for its memory."""
    request = {"config": config.dump(), "hardware": hardware.model_dump(mode="json")}
    with subprocess.Popen(
        [*PYTHON, "-m", "trainshed.worker.measuring"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | hardware.environment(),
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # so that Ctrl-C reaches us alone
    ) as worker:
        assert worker.stdin and worker.stdout
        with worker.stdin:
            worker.stdin.write(json.dumps(request))
        try:
            yield from _read(worker.stdout, worker)
        finally:
            worker.kill()


def _read(lines: Iterator[str], worker: subprocess.Popen[str]) -> Iterator[Measurement]:
    has_one = False
    for text, event in map(split_line, lines):
        if isinstance(event, Ended) and event.exit_code:
            raise (UserError if event.exit_code == 2 else RunError)(event.error)
        if isinstance(event, Said):
            print(event.text, file=sys.stderr)
        try:
            yield Measurement.model_validate_json(text)
            has_one = True
        except ValidationError:  # what a model prints
            print(text, end="", file=sys.stderr)
    if worker.wait() == -signal.SIGKILL and has_one:
        print("The next size was killed, probably for its memory.", file=sys.stderr)
    elif worker.returncode:
        raise RunError(f"Measuring failed with exit code {worker.returncode}.")
