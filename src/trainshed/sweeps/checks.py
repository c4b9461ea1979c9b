"""All that can refuse a sweep, before its first trial starts."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from trainshed.config.schema import RunConfig
from trainshed.config.validation import refuse
from trainshed.errors import UserError
from trainshed.launchers.admission import admit, why_nothing_is_left
from trainshed.launchers.checking import check
from trainshed.launchers.launch import data_so_far, dry_run
from trainshed.launchers.plan import Place, make_plan, places
from trainshed.launchers.remote.job import Unreachable
from trainshed.runs.provenance import Data
from trainshed.sweeps.agenda import Planned
from trainshed.sweeps.slots import Slot, make_slots
from trainshed.sweeps.sweep import Sweep


@dataclass(frozen=True)
class Work:
    waiting: list[Planned]  # the known trials that are not done
    slots: list[Slot]
    notes: list[str] = field(default_factory=list)


def check_sweep(sweep: Sweep, data: Literal["read", "cache"]) -> tuple[Work, dict[str, Any]]:
    """Shared data is prepared here, once. Also returns what a dry run prints."""
    examples = sweep.examples()
    work = find_work(sweep, examples)
    work.notes.extend(_settle_batch_sizes(sweep, examples, Slot(work.slots[0].launcher)))
    plans, problems = [], list[str]()
    for trial, slot in zip(examples, itertools.cycle(work.slots)):
        try:
            plans.append({"trial": trial.name} | dry_run(slot.assign(sweep.config_of(trial))))
        except UserError as error:
            problems += str(error).splitlines()
    refuse(problems)
    for before, configs in _by_data(sweep, examples, work.slots[0]):
        check(configs, data, before)
    return work, _described(sweep, work, plans)


def find_work(sweep: Sweep, examples: list[Planned]) -> Work:
    settings, known = sweep.settings, sweep.agenda.trials
    waiting = [trial for trial in known if _has_work_left(sweep, trial)]
    count = len(waiting) + sweep.size - len(known)
    configs = [settings, *(trial.config for trial in examples)]
    return Work(waiting, make_slots(_places(settings), configs, count))


def _places(settings: RunConfig) -> list[Place]:
    try:
        return places(settings)
    except Unreachable:
        if not settings.dry_run:  # which is also for a machine that has not been rented yet
            raise
        return [Place(settings.launcher, None)]


def _described(sweep: Sweep, work: Work, plans: list[dict[str, Any]]) -> dict[str, Any]:
    known, left = sweep.agenda.trials, {trial.folder for trial in work.waiting}
    trials = [p | {"done": t.folder not in left} for t, p in zip(known, plans, strict=False)]
    head = {"sweep": str(sweep.folder), "parallel": len(work.slots)}
    if (search := sweep.settings.search) and (space := sweep.agenda.space):
        ranges = [base.chosen | {a.key: str(a) for a in base.axes} for base in space.bases]
        head |= {"search": search.model_dump() | {"space": ranges}, "example": plans[len(known)]}
    return head | {"notes": work.notes, "trials": trials}


def _settle_batch_sizes(sweep: Sweep, trials: list[Planned], slot: Slot) -> Iterator[str]:
    """Trials on other hardware, now or later, must still compare with the first ones."""
    for trial in trials if sweep.has_one_tier else ():
        config = slot.assign(sweep.config_of(trial))
        if config.model and config.batch_size == "auto":
            plan = make_plan(config, sweep.run_of(trial))
            size = sweep.record.batch_sizes[config.model.name] = plan.hardware.batch_size
            if "batch_size" in plan.unknown:
                yield (
                    f"{plan.host} cannot say what it trains on, so {config.model.name} takes the "
                    f"CPU's batch size of {size}. For another, name hardware=... or batch_size=..."
                )


def _has_work_left(sweep: Sweep, trial: Planned) -> bool:
    run = sweep.run_of(trial)
    if run.remote():  # to be brought home, or told that it is pruned
        return True
    if (entry := sweep.entry(trial)) and entry.pruned:
        if not run.result_file.exists():
            return False
        entry.pruned = False  # its owner has resumed it
    return not why_nothing_is_left(admit(sweep.config_of(trial), run), run)


def _by_data(
    sweep: Sweep, trials: list[Planned], slot: Slot
) -> list[tuple[Data | None, list[RunConfig]]]:
    """New trials must get the data that the begun ones had. Each group costs one process."""

    def key(trial: Planned) -> str:
        return json.dumps(trial.config.data.model_dump(), sort_keys=True)

    had = {key(trial): data for trial in trials if (data := data_so_far(sweep.run_of(trial)))}
    groups: dict[str | None, tuple[Data | None, list[RunConfig]]] = {}
    for trial in trials:
        before = had.get(key(trial))
        group = groups.setdefault(before.fingerprint if before else None, (before, []))
        group[1].append(slot.assign(sweep.config_of(trial)))
    return list(groups.values())
