"""A sweep's folder, and what one command means for it. Nothing here writes until `save`."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from trainshed.config import overrides
from trainshed.config.catalog import CONF
from trainshed.config.compose import Composer
from trainshed.config.identity import differences, flatten, identity, is_same
from trainshed.config.schema import RunConfig
from trainshed.config.validation import refuse
from trainshed.errors import UserError
from trainshed.launchers.admission import folder_for, with_present_places
from trainshed.runs.directory import RunDir
from trainshed.runs.paths import new_folder
from trainshed.runs.sweep_record import (
    LEADERBOARD,
    REPORT,
    STUDY,
    SWEEP_FILE,
    SweepRecord,
    TrialRecord,
    read_record,
    write_record,
)
from trainshed.sweeps.agenda import (
    AGENDA_FILE,
    Agenda,
    Planned,
    plan_trial,
    read_agenda,
    write_agenda,
)
from trainshed.sweeps.axes import MOST_TRIALS, key_of
from trainshed.sweeps.space import Base, Point, Space, make_space


@dataclass
class Sweep:
    folder: Path
    record: SweepRecord
    agenda: Agenda
    found: SweepRecord | None  # the record as this command found it

    @property
    def settings(self) -> RunConfig:
        return self.agenda.settings

    @property
    def size(self) -> int:
        search = self.settings.search
        return max(len(self.agenda.trials), search.trials if search else 0)

    def run_of(self, trial: Planned) -> RunDir:
        return RunDir(self.folder / trial.folder)

    def entry(self, trial: Planned) -> TrialRecord | None:
        return next((each for each in self.record.trials if each.folder == trial.folder), None)

    def is_pruned(self, trial: Planned) -> bool:
        return bool((entry := self.entry(trial)) and entry.pruned)

    def config_of(self, trial: Planned) -> RunConfig:
        """As a run of its own, which knows nothing of the sweep."""
        config = trial.config
        own = {"run_dir": str(self.run_of(trial).path), "run_name": trial.name}
        size = config.model and self.record.batch_sizes.get(config.model.name)
        if config.batch_size == "auto" and size and self.has_one_tier:
            config = config.model_copy(update={"batch_size": size})
        plain = {"parallel": None, "search": None, "detach": False}
        return config.model_copy(update=own | plain)

    @property
    def has_one_tier(self) -> bool:
        return not {"hardware", "hardware.tier"} & set(self.record.keys)

    def examples(self) -> list[Planned]:
        """What is checked before the start: every trial known, and the edges of a search."""
        space = self.agenda.space
        return self.agenda.trials + (_planned(space.extremes(), space.keys) if space else [])

    def note_start(self, trial: Planned) -> None:
        """Before it starts, so that no kill hides a trial from the verdict."""
        if trial not in self.agenda.trials:
            self.agenda.trials.append(trial)
            write_agenda(self.folder, self.agenda)
        if not self.entry(trial):
            self.record.trials.append(TrialRecord(folder=trial.folder, name=trial.name))
            self._describe([trial])
            self.save_record()

    def save(self) -> None:
        self._describe(self.agenda.trials + self.agenda.earlier)
        self.save_record()
        write_agenda(self.folder, self.agenda)

    def save_record(self) -> None:
        write_record(self.folder, self.record)

    def _describe(self, trials: list[Planned]) -> None:
        for trial in trials:
            if entry := self.entry(trial):
                entry.name, entry.values = trial.name, trial.values(self.record.keys)


def make_sweep(composer: Composer, words: Sequence[str]) -> Sweep:
    """Compose and validate every trial, so that a typo in the last costs seconds."""
    space = make_space(composer, words)
    first = space.bases[0].config
    name = first.run_name or _name(space)
    folder = folder_for(first).path if first.run_dir else new_folder("sweeps", name)
    found = _found_in(folder)
    record = found.model_copy(deep=True) if found else SweepRecord(id=uuid.uuid4().hex, name=name)
    record.name = first.run_name or record.name
    record.keys = list(dict.fromkeys([*record.keys, *space.keys]))
    agenda = Agenda(config_dirs=[str(path) for path in composer.folders if path != CONF])
    started = _started(folder, record)
    if first.search:
        agenda.space, agenda.trials = space, [_in_space(t, space, folder) for t in started]
    else:
        agenda.trials = _matched(_planned(space.grid(), record.keys), started, record.keys)
        asked = {trial.folder for trial in agenda.trials}
        agenda.earlier = [trial for trial in started if trial.folder not in asked]
    return _within_limit(Sweep(folder, record, agenda, found))


def reopen(folder: Path, words: Sequence[str]) -> Sweep:
    """For `resume`: the stored sweep, with overrides that leave each trial the run that it is."""
    found, agenda = read_record(folder), read_agenda(folder)
    again = f"repeat the sweep's command with run_dir={RunDir(folder).shown}"
    if agenda is None:
        raise UserError(f"This sweep has no agenda.json. To continue it, {again}")
    for word in words:
        if (key := key_of(word)) == "run_dir":
            raise UserError("resume takes no run_dir. To move a sweep, move its folder.")
        if key in found.keys or overrides.parse(word).is_sweep_override():
            raise UserError(f"{word}: resume adds no trials. To widen the sweep, {again}")
    composer = Composer(extra=tuple(p for p in map(Path, agenda.config_dirs) if p.is_dir()))
    agenda.trials, agenda.earlier = agenda.trials + agenda.earlier, []
    holders: list[Planned | Base] = [*agenda.trials, *(agenda.space.bases if agenda.space else [])]
    for holder in holders:
        before = with_present_places(holder.config).model_copy(update={"detach": False})
        holder.config = composer.amend(before, words) if words else before
        if changes := differences(identity(before), identity(holder.config)):
            lines = ["This would make other runs of the trials (their own -> yours):", *changes]
            raise UserError("\n".join([*lines, f"To add such trials, {again}"]))
    if bool(agenda.space) != bool(agenda.settings.search):
        raise UserError(f"To turn a grid into a search or back, {again}")
    record = found.model_copy(deep=True, update={"name": agenda.settings.run_name or found.name})
    return _within_limit(Sweep(folder, record, agenda, found))


def alone(config: RunConfig) -> RunConfig:
    """The config of a command without -m. A trial resumed this way has the machine to itself."""
    if config.search:
        raise UserError("search=optuna makes a sweep: add -m to `trainshed train`.")
    if config.run_dir and ((home := folder_for(config)).path / SWEEP_FILE).exists():
        raise UserError(f"{home.shown} is a sweep. Add -m, or run `{home.command('resume')}`.")
    return config.with_share(None)


def _found_in(folder: Path) -> SweepRecord | None:
    if RunDir(folder).exists():
        raise UserError(f"With -m, run_dir names a sweep's folder, but {folder} is one run's.")
    if (folder / SWEEP_FILE).exists():
        return read_record(folder)
    if taken := [n for n in (AGENDA_FILE, LEADERBOARD, REPORT, STUDY) if (folder / n).exists()]:
        raise UserError(
            f"{folder} holds {', '.join(taken)} but no {SWEEP_FILE}, so it is no sweep that can "
            "be continued, and nothing in it is overwritten. Name another run_dir."
        )
    return None


def _name(space: Space) -> str:
    if not space.bases[0].config.search:
        return " ".join(["sweep", *space.keys])[:250]
    models = dict.fromkeys(base.config.model.name for base in space.bases if base.config.model)
    return " ".join(["search", *models])


def _within_limit(sweep: Sweep) -> Sweep:
    if sweep.size > MOST_TRIALS:
        raise UserError(f"A sweep holds at most {MOST_TRIALS:,} trials. Lower search.trials.")
    return sweep


def _planned(points: Iterable[tuple[Base, Point]], keys: list[str]) -> list[Planned]:
    trials, problems = [], list[str]()
    for base, point in points:
        try:
            trials.append(plan_trial(base.config_at(point), point, keys))
        except UserError as error:
            problems += str(error).splitlines()
    refuse(problems)
    return trials


def _started(folder: Path, record: SweepRecord) -> list[Planned]:
    agenda, started = read_agenda(folder), {entry.folder for entry in record.trials}
    return [t for t in agenda.trials + agenda.earlier if t.folder in started] if agenda else []


def _matched(asked: list[Planned], started: list[Planned], keys: list[str]) -> list[Planned]:
    """Each config once, in the folder that it already has."""
    folders = {trial.digest(keys): trial.folder for trial in started}
    unique: dict[str, Planned] = {}
    for trial in asked:
        trial.folder = folders.get(digest := trial.digest(keys), trial.folder)
        unique.setdefault(digest, trial)
    # A trial may have stored a value that is now a reference, or the other way round.
    unmatched = {t.folder: t.defining(keys) for t in started if t.digest(keys) not in unique}
    for digest, trial in unique.items() if unmatched else ():
        mine = trial.defining(keys)
        same = (folder for folder, theirs in unmatched.items() if is_same(mine, theirs))
        if digest not in folders and (folder := next(same, None)):
            trial.folder = folder
            del unmatched[folder]
    return list(unique.values())


def _in_space(trial: Planned, space: Space, folder: Path) -> Planned:
    """An earlier trial with its own values, under this command's budget, hardware and launcher."""
    own, misses = flatten(trial.config.dump()), []
    for base in space.bases:
        if any(trial.point.get(key, label) != label for key, label in base.chosen.items()):
            continue
        keys = {*trial.point, *(axis.key for axis in base.axes)} & own.keys()
        config = Composer().amend(base.config, [f"++{k}={overrides.write(own[k])}" for k in keys])
        if not (changes := differences(identity(trial.config), identity(config))):
            return Planned(folder=trial.folder, point=base.chosen | trial.point, config=config)
        misses.append(changes)
    lines = min(misses, key=len, default=[f"  {trial.name} is outside this search"])
    raise UserError(
        f"{RunDir(folder).shown} holds trials with other settings (their own -> yours):\n"
        + "\n".join(lines)
        + "\nOne search cannot learn from both. Name another run_dir."
    )
