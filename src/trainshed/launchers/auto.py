"""`launcher=auto`: train here if this machine meets the profile, and else on the user's host."""

from trainshed.config.schema import Hardware, RunConfig
from trainshed.hardware.probe import Gpu, Machine, probe
from trainshed.hardware.profiles import ALLOWANCE, LEAST_GB, is_card
from trainshed.launchers.local import Local
from trainshed.launchers.ssh import HOST_VARIABLE, Ssh

LEAST_USEFUL_GB = 4


class Auto:
    class Config(Ssh.Config):
        in_process: bool = False

    def __init__(self, config: Config) -> None:
        self.config = config

    def choose(self, config: RunConfig) -> tuple[Local | Ssh, str | None]:
        here = Local(Local.Config(in_process=self.config.in_process))
        if self.config.in_process:
            return here, None
        verb = "Training" if config.model else "Preprocessing"
        if config.hardware.tier == "cpu":
            return here, f"{verb} here: hardware={config.hardware.name} needs no GPU."
        meets, fact = _meets_profile(config.hardware, probe())
        if meets:
            return here, f"{verb} here: {fact}."
        if hosts := self.config.hosts:
            return Ssh(self.config), f"{verb} on {' or '.join(hosts)}: {fact}."
        return here, f"{verb} here: {fact}. Set {HOST_VARIABLE} to use another."


def _meets_profile(profile: Hardware, machine: Machine) -> tuple[bool, str]:
    """Whether the machine meets the profile, and the fact that decides it."""
    if not machine.gpus:
        return False, "this machine has no GPU"
    least = profile.memory_gb or LEAST_GB.get(profile.tier, LEAST_USEFUL_GB)  # type: ignore[arg-type]

    def suffices(gpu: Gpu) -> bool:
        is_named = profile.card is not None and is_card(gpu, profile.card)
        return is_named or gpu.total_mib >= least * 1024 * ALLOWANCE

    enough = list(filter(suffices, machine.gpus))
    best = max(enough or machine.gpus, key=lambda gpu: gpu.total_mib)
    has = f"this machine's {best.name} has {best.total_mib / 1024:.0f} GB"
    if not enough:
        asker = "" if profile.tier == "auto" else f" of hardware={profile.name}"
        return False, f"{has}, less than the {least:g} GB{asker}"
    if len(enough) < profile.devices:
        return False, f"this machine has {len(enough)} of the {profile.devices} GPUs asked for"
    return True, has
