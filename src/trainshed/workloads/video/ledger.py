"""The head's account of a run: which entries come next, and where their outcomes go."""

import time
from itertools import accumulate, pairwise

from trainshed.engine.conversion import Tally
from trainshed.engine.job import Job
from trainshed.workloads.video.clips import Skip
from trainshed.workloads.video.rows import Row
from trainshed.workloads.video.settings import VideoSettings
from trainshed.workloads.video.shards import OpenShard, finished_shards

PREVIEWS = 12


class Ledger:
    def __init__(
        self, job: Job, tally: Tally, settings: VideoSettings, fingerprint: str, entries: int
    ) -> None:
        self._job, self._tally, self._settings = job, tally, settings
        self._fingerprint, self._saved_at = fingerprint, time.monotonic()
        self.finished = list(finished_shards(job.run, fingerprint))
        self._done = sum(stretch.end - stretch.start for stretch in self.finished)
        self._rows = sum(stretch.rows for stretch in self.finished)
        edges = [(0, 0), *((each.start, each.end) for each in self.finished), (entries, entries)]
        self._gaps = [range(a[1], b[0]) for a, b in pairwise(edges) if a[1] < b[0]]
        self._open: OpenShard | None = None
        self._move_on()
        self._report()

    @property
    def upcoming(self) -> range:
        """The entries up to the next finished shard; none at the end."""
        return range(self._open.unsaved.end, self._gaps[0].stop) if self._open else range(0)

    @property
    def done(self) -> int:
        return self._done + (self._open.unsaved.end - self._open.saved.start if self._open else 0)

    @property
    def rows(self) -> int:
        return self._rows + (self._open.rows if self._open else 0)

    def enter(self, outcome: Row | Skip) -> None:
        """The outcome of the first upcoming entry."""
        assert self._open
        self._open.add(outcome, preview=self._needs_preview(self._open))
        overdue = time.monotonic() - self._saved_at > 60 * self._job.config.checkpoint.every_minutes
        if self._is_complete(self._open):
            self._move_on()
        elif overdue or self._open.unsaved.rows >= self._settings.flush_frequency:
            self.save()
        self._report()

    def save(self) -> None:
        if self._open:
            self._open.save()
            self._note_saved()

    def abandon(self) -> None:
        if self._open:
            self._open.abandon()

    def _needs_preview(self, shard: OpenShard) -> bool:
        """By the place in the list, so that a shard that is made again is the same."""
        earlier = (each.rows for each in self.finished if each.start < shard.saved.start)
        return all(rows < PREVIEWS for rows in accumulate(earlier, initial=shard.rows))

    def _is_complete(self, shard: OpenShard) -> bool:
        return shard.rows >= self._settings.samples_per_file or not self.upcoming

    def _move_on(self) -> None:
        """Finish the open shard and open the next, which saved pieces may fill at once."""
        while self._gaps and (not self._open or self._is_complete(self._open)):
            if self._open:
                stretch, self._open = self._open.finish(), None
                self.finished.append(stretch)
                self._done += stretch.end - stretch.start
                self._rows += stretch.rows
                rest = range(stretch.end, self._gaps[0].stop)
                self._gaps[:1] = [rest] if rest else []
            for gap in self._gaps[:1]:
                self._open = OpenShard(self._job.run, self._fingerprint, gap.start, gap.stop)
        self._note_saved()

    def _note_saved(self) -> None:
        self._saved_at = time.monotonic()
        if self.rows:
            self._tally.saved(self.done)

    def _report(self) -> None:
        counts = {"clips/written": self.rows, "clips/skipped": self.done - self.rows}
        self._tally.reached(self.done, dict(counts))
