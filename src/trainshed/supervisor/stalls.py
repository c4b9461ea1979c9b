"""Tell a hung worker from a slow one, by the pulses of its ranks.

Two clocks run from the last step. One counts while no rank computes or does I/O, as in a deadlock.
The other counts while every rank of a fit stays in one call, as a GPU's driver does when it spins.
Each has a limit, which grows with the longest pause that this run has come out of.
"""

from dataclasses import dataclass, field

from trainshed.runs.pulse import EVERY_RANK, Phase, Pulse

MOST_STALLS = 3  # in a row, without a new checkpoint
PAUSES = 10  # a limit is at least this many times the longest pause
LENIENCE = 3  # times the timeout, where no steps are due or the ranks are busy
LONGEST_TICK = 1.0  # a longer gap means that the supervisor slept too, as on a suspended laptop
STEPPING: tuple[Phase, ...] = ("training", "validating")
GIVING_UP = (
    f"That is {MOST_STALLS} stalls in a row. If it is meant to wait that long, raise "
    "launcher.stall_timeout."
)
DOING = {
    "preparing": "preparing the data",
    "starting": "starting to train",
    "training": "training",
    "validating": "validating",
    "finishing": "working on the trained model",
}


@dataclass
class RankState:
    phase: Phase
    beats: int
    stack: str = ""
    idle: float = 0.0


@dataclass
class Clocks:
    idle: float = 0.0
    still: float = 0.0

    def raise_to(self, other: "Clocks") -> None:
        self.idle, self.still = max(self.idle, other.idle), max(self.still, other.still)


@dataclass
class StallWatch:
    timeout: float
    ranks: dict[str, RankState] = field(default_factory=dict)
    phase: Phase = "preparing"  # the latest that any rank has entered
    since_step: float = 0.0
    in_a_row: int = 0
    _time: float = 0.0
    _still: float = 0.0
    _was_slow: bool = False
    _pause: Clocks = field(default_factory=Clocks)  # the peaks since the last step
    _longest: Clocks = field(default_factory=Clocks)
    _saved_step: int | None = None

    def note_pulse(self, pulse: Pulse) -> None:
        if pulse.rank == EVERY_RANK:
            self.forget_ranks()
        elif pulse.phase == "ended":
            self.ranks.pop(pulse.rank, None)
        else:
            rank = self.ranks.setdefault(pulse.rank, RankState(pulse.phase, -1))
            if pulse.beats != rank.beats:
                self.note_step()
                self.phase, rank.phase, rank.beats = pulse.phase, pulse.phase, pulse.beats
            rank.idle, rank.stack = max(0.0, rank.idle - pulse.work), pulse.stack or rank.stack
            self._still = 0.0 if pulse.moved else max(0.0, self._still - pulse.bulk)

    def forget_ranks(self) -> None:
        self.ranks.clear()
        self._reset()

    def note_step(self) -> None:
        if self.phase not in ("preparing", "finishing"):  # these say nothing of the steps' pace
            self._longest.raise_to(self._pause)
        self._reset()

    def _reset(self) -> None:
        self.since_step, self._still, self._pause = 0.0, 0.0, Clocks()
        for rank in self.ranks.values():
            rank.idle = 0.0

    def is_stalled_at(self, time: float) -> bool:
        """Advances the clocks, which start with the first pulse."""
        seconds, self._time = min(time - self._time, LONGEST_TICK), time
        if not (ranks := self.ranks.values()):
            return False
        self.since_step += seconds
        self._still += seconds
        for rank in ranks:
            rank.idle += seconds
        now = Clocks(min(rank.idle for rank in ranks), self._still)
        self._pause.raise_to(now)
        timeout = (
            self.timeout * 2**self.in_a_row
        )  # doubled, in case the last stall was only slowness
        idle_limit = timeout if self._all_in(*STEPPING) else LENIENCE * timeout
        if now.idle > max(idle_limit, PAUSES * self._longest.idle):
            return True
        still_limit = max(LENIENCE * timeout, PAUSES * self._longest.still)
        return self._all_in("starting", *STEPPING) and now.still > still_limit

    def has_become_slow(self) -> bool:
        """True once in a run: when steps are first long overdue, though the ranks are at work."""
        overdue = self.since_step > LENIENCE * self.timeout * 2**self.in_a_row + self._still
        is_new = overdue and self._all_in(*STEPPING) and not self._was_slow
        self._was_slow |= is_new
        return is_new

    def _all_in(self, *phases: Phase) -> bool:
        return all(rank.phase in phases for rank in self.ranks.values())

    def note_checkpoint(self, step: int) -> None:
        if step != self._saved_step:
            self._saved_step, self.in_a_row = step, 0

    def count_stall(self) -> str:
        """Returns what happened. The clocks start again."""
        doing = DOING[self.phase]
        sentence = f"The worker made no progress for {self.since_step:,.0f} s while {doing}"
        self.in_a_row += 1
        self._reset()
        return sentence

    def stacks(self) -> list[str]:
        return [
            f"Stack of {name}, most recent call first:\n{rank.stack.rstrip() or '  unknown'}"
            for name, rank in sorted(self.ranks.items())
        ]
