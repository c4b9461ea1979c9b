"""`launcher=local`: the worker runs on this machine."""

import glob
import sys
from pathlib import Path

from trainshed.config.parts import Settings
from trainshed.config.schema import RunConfig
from trainshed.errors import UserError, suggest
from trainshed.hardware.choice import Choice, choose
from trainshed.hardware.probe import Machine, probe
from trainshed.hardware.profiles import TIERS
from trainshed.launchers.plan import Plan
from trainshed.runs.directory import RunDir

# -P: a file such as random.py in the user's folder must not hide the real module.
PYTHON = [sys.executable, "-P"]


class Local:
    class Config(Settings):
        in_process: bool = False

    def __init__(self, config: Config) -> None:
        self.config = config

    def plan(self, config: RunConfig, run: RunDir) -> Plan:
        require_data(config)
        hardware = choose_for(config, run, probe())
        if self.config.in_process and (hardware.devices > 1 or config.detach):
            raise UserError(
                "launcher.in_process, which debug=... sets, needs hardware.devices=1 and "
                "detach=false. Add launcher.in_process=false."
            )
        return Plan(
            launcher="local",
            hardware=hardware,
            command=worker_command(run, 1 if config.folds else hardware.devices),
            env=hardware.environment(),
            in_process=self.config.in_process,
        )


def choose_for(config: RunConfig, run: RunDir, machine: Machine) -> Choice:
    return choose(
        config.hardware,
        machine,
        config.model.batch_sizes if config.model else dict.fromkeys(TIERS, 1),
        *config.asked_sizes,
        _last_choice(run),
    )


def worker_command(run: RunDir, devices: int) -> list[str]:
    worker = ["-m", "trainshed.worker", str(run.path)]
    if devices == 1:
        return [*PYTHON, *worker]
    torchrun = ["-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
    # --standalone would open a port. Each heartbeat makes the file longer, and nobody needs them.
    torchrun += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file,keep_alive_interval=86400"]
    return [*PYTHON, *torchrun, f"--nproc-per-node={devices}", *worker]


def _last_choice(run: RunDir) -> Choice | None:
    attempts = run.provenance().attempts if run.has_begun() else []
    return Choice(**attempts[-1].hardware) if attempts else None


def require_data(config: RunConfig) -> None:
    """Refuse a plain path that does not exist. Globs and URLs are left to the reader."""
    text = config.data.settings.get("path")
    if not isinstance(text, str) or not text.startswith("/") or glob.has_magic(text):
        return
    if missing := [path for path in (Path(text), *Path(text).parents) if not path.exists()]:
        folder = missing[-1].parent
        names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
        hint = suggest(missing[-1].name, names, most=0)
        raise UserError(
            f"data.path={text} does not exist: {folder} has no {missing[-1].name}. {hint}".strip()
        )
