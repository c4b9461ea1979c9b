"""`parallel`: where trials train side by side, and on what share of each machine."""

from dataclasses import dataclass

from trainshed.config.schema import LauncherPart, RunConfig
from trainshed.hardware.sharing import runs_that_fit
from trainshed.launchers.plan import Place

QUEUED_AT_ONCE = 16  # what `auto` hands a scheduler


@dataclass(frozen=True)
class Slot:
    launcher: LauncherPart
    share: tuple[int, int] | None = None
    host: str = ""  # none for this machine and for a scheduler

    @property
    def in_process(self) -> bool:
        return bool(self.launcher.settings.get("in_process"))

    def assign(self, config: RunConfig) -> RunConfig:
        return config.model_copy(update={"launcher": self.launcher}).with_share(self.share)


def make_slots(places: list[Place], configs: list[RunConfig], trials: int) -> list[Slot]:
    """No more slots than trials, so that a few trials get the whole of each machine."""
    room = [_room(place, configs) for place in places]
    parallel = configs[0].parallel
    wanted = min(sum(room) if parallel == "auto" else parallel or len(places), max(1, trials))
    counts, order = [0] * len(places), []
    for _ in range(wanted):
        emptiest = min(range(len(places)), key=lambda i: (counts[i] / room[i], -room[i]))
        order.append((emptiest, counts[emptiest]))
        counts[emptiest] += 1
    return [_slot(places[i], index, counts[i], wanted, configs[0]) for i, index in order]


def _room(place: Place, configs: list[RunConfig]) -> int:
    if place.machine is None:
        return QUEUED_AT_ONCE
    return min(runs_that_fit(place.machine, config.hardware) for config in configs)


def _slot(place: Place, index: int, count: int, total: int, config: RunConfig) -> Slot:
    launcher = place.launcher
    # launcher=auto may name a host and yet train here, with the config's own settings.
    host = "" if launcher is config.launcher else str(launcher.settings.get("host") or "")
    if total > 1 and launcher.settings.get("in_process"):  # one process holds one trial
        launcher = launcher.model_copy(update={"in_process": False})
    return Slot(launcher, (index, count) if count > 1 and place.machine else None, host)
