"""`launcher=local`: the worker runs on this machine."""

from trainshed.config.parts import Settings
from trainshed.config.schema import RunConfig
from trainshed.contract.launcher import Plan
from trainshed.errors import UserError
from trainshed.hardware.choice import Choice, resolve_hardware
from trainshed.hardware.probe import Machine, probe
from trainshed.runs.directory import RunDir
from trainshed.supervisor.checks import require_data
from trainshed.supervisor.process import PYTHON


class Local:
    class Config(Settings):
        in_process: bool = False

    def __init__(self, config: Config) -> None:
        self.config = config

    def plan(self, config: RunConfig, run: RunDir) -> Plan:
        require_data(config)
        hardware = foresee_hardware(config, run, probe())
        if self.config.in_process and (hardware.devices > 1 or config.detach):
            raise UserError(
                "launcher.in_process, which debug=... sets, needs hardware.devices=1 and "
                "detach=false. Add launcher.in_process=false."
            )
        return Plan(
            launcher="local",
            hardware=hardware,
            command=worker_command(config, run, hardware),
            env=hardware.environment(),
            in_process=self.config.in_process,
        )


def worker_command(config: RunConfig, run: RunDir, hardware: Choice) -> list[str]:
    """The parent of folds only pools their results, which takes one process."""
    worker = ["-m", "trainshed.worker", str(run.path)]
    if hardware.devices == 1 or config.folds:
        return [*PYTHON, *worker]
    torchrun = ["-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
    # --standalone would open a port. Each heartbeat makes the file longer, and nobody needs them.
    torchrun += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file,keep_alive_interval=86400"]
    return [*PYTHON, *torchrun, f"--nproc-per-node={hardware.devices}", *worker]


def foresee_hardware(config: RunConfig, run: RunDir, machine: Machine) -> Choice:
    """What the run's worker will resolve on that machine."""
    attempts = run.provenance().attempts if run.has_begun() else []
    return resolve_hardware(config, machine, Choice(**attempts[-1].hardware) if attempts else None)
