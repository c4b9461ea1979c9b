"""What a host has, asked with its shell alone, so that it works before anything is installed."""

import csv
import shlex
from dataclasses import dataclass

from trainshed.errors import UserError
from trainshed.hardware.probe import Gpu, Machine
from trainshed.launchers.remote.host import Host, shell_path

SCRIPT = """
echo "workdir $(printf %s {workdir})"
echo "rsync $(command -v rsync)"
echo "cores $(lscpu -p=socket,core 2>/dev/null | grep -v '^#' | sort -u | wc -l)"
echo "allowed $(unset OMP_NUM_THREADS; nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)"
echo "memory $(awk '/^MemTotal/ {{ print $2 }}' /proc/meminfo 2>/dev/null)"
nvidia-smi ${{CUDA_VISIBLE_DEVICES:+-i "$CUDA_VISIBLE_DEVICES"}} --format=csv,noheader,nounits \\
  --query-gpu=uuid,name,memory.total,memory.free,compute_cap 2>/dev/null | sed 's/^/gpu /'
"""


@dataclass(frozen=True)
class Survey:
    workdir: str  # absolute
    machine: Machine


def survey(host: Host, workdir: str) -> Survey:
    """It creates nothing."""
    lines = host.run(SCRIPT.format(workdir=shell_path(workdir))).text.splitlines()
    pairs = [line.partition(" ")[::2] for line in lines]
    facts = dict(pairs)
    if "workdir" not in facts:
        raise UserError(f"{host.name} ran no shell. Does `{shlex.join(host.ssh_command())}` work?")
    if not facts["rsync"]:
        raise UserError(f"{host.name} has no rsync. Install it there: sudo apt-get install rsync")
    counts = [_number(facts[name]) for name in ("cores", "allowed")]
    rows = csv.reader((text for name, text in pairs if name == "gpu"), skipinitialspace=True)
    memory = _number(facts["memory"]) >> 10
    gpus = tuple(_gpu(row, memory) for row in rows if len(row) == 5)
    machine = Machine(min(filter(None, counts), default=1), memory, gpus)
    return Survey(facts["workdir"].rstrip("/"), machine)


def _gpu(row: list[str], memory: int) -> Gpu:
    """A GPU that shares the machine's memory reports none of its own."""
    uuid, name, total, free, capability = row
    major, _, minor = capability.partition(".")
    sizes = (_number(total), _number(free)) if _number(total) else (memory, memory)
    return Gpu(uuid, name, *sizes, (_number(major), _number(minor)))


def _number(text: str) -> int:
    return int(text) if text.strip().isdigit() else 0
