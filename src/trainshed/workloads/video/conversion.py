"""The job: the head hands out clips, each rank processes one, and the head writes them in order.

So the ranks need no shared disk, and their number leaves no trace in the shards.
"""

import logging
import time
from typing import Any

import pyarrow as pa

from trainshed.engine.conversion import Converted, Tally, tallying
from trainshed.engine.job import Job
from trainshed.workloads.video.clips import Clip, Skip, require_disk
from trainshed.workloads.video.decoding import decode, screen
from trainshed.workloads.video.encoders import Encoders
from trainshed.workloads.video.ledger import Ledger
from trainshed.workloads.video.results import conclude
from trainshed.workloads.video.rows import Row, make_row
from trainshed.workloads.video.shards import discard_leftovers
from trainshed.workloads.video.source import Collection

logger = logging.getLogger(__name__)

SCREENING_SECONDS = 1  # a long row of unusable files must not hold up a stop
Round = dict[int, Skip | None]  # entries of the list; those with None go to the ranks


class Sharding:
    _ledger: Ledger  # the head's

    def __init__(self, collection: Collection) -> None:
        self._collection, self._settings = collection, collection.settings
        self._encoders: Encoders | None = None

    def run(self, job: Job) -> None:
        if pipeline := self._collection.pipeline:
            hardware = job.hardware
            for note in hardware.notes:
                logger.warning("%s", note)
            logger.info("Loading the encoders on %s, %s.", hardware.actual, hardware.precision)
            self._encoders = Encoders(pipeline, job.device, hardware.precision)
        with tallying(job, len(self._collection.clips)) as tally:
            (self._lead if job.ranks.is_head else self._work)(job, tally)

    def conclude(self, job: Job) -> Converted:
        discard_leftovers(job.run)
        return conclude(job.run, self._collection, self._ledger.finished)

    def _lead(self, job: Job, tally: Tally) -> None:
        fingerprint, entries = self._collection.fingerprint, len(self._collection.clips)
        self._ledger = Ledger(job, tally, self._settings, fingerprint, entries)
        if self._ledger.done:
            logger.info("Resuming: %s.", self._count())
        try:
            self._work(job, tally)
        finally:
            self._ledger.abandon()

    def _work(self, job: Job, tally: Tally) -> None:
        ranks = job.ranks
        while sent := ranks.from_head(self._next_round(ranks.size) if ranks.is_head else {}):
            self._play({index: Skip(*skip) if skip else None for index, skip in sent.items()}, job)
            tally.stop_if_asked(self._save)

    def _next_round(self, ranks: int) -> Round:
        """A clip for each rank, with the entries between them that need no decoding."""
        entries: Round = {}
        deadline = time.monotonic() + SCREENING_SECONDS
        for index in self._ledger.upcoming:
            clip = self._collection.clips[index]
            entries[index] = clip.skip or self._screen(clip)
            ranks -= entries[index] is None
            if not ranks or time.monotonic() > deadline:
                break
        return entries

    def _screen(self, clip: Clip) -> Skip | None:
        if skip := screen(clip.path, self._settings):
            require_disk(clip)
        return skip

    def _play(self, entries: Round, job: Job) -> None:
        shared = [self._collection.clips[index] for index, skip in entries.items() if not skip]
        rank = job.ranks.rank
        mine = self._process(shared[rank], job.hardware.threads) if rank < len(shared) else None
        theirs = job.ranks.to_head({} if job.ranks.is_head else _pack(mine))[1:]
        outcomes = iter([mine, *map(_unpack, theirs)])
        for skip in entries.values() if job.ranks.is_head else ():
            outcome = skip or next(outcomes)
            assert outcome
            self._ledger.enter(outcome)

    def _process(self, clip: Clip, threads: int) -> Row | Skip:
        decoded = decode(clip.path, self._settings, threads)
        if isinstance(decoded, Skip):
            require_disk(clip)
            return decoded
        return make_row(clip, decoded, self._settings, self._encoders)

    def _save(self) -> None:
        self._ledger.save()
        logger.info("Saved: %s.", self._count())

    def _count(self) -> str:
        done, rows, total = self._ledger.done, self._ledger.rows, len(self._collection.clips)
        return f"{rows:,} written and {done - rows:,} skipped of {total:,} clips"


def _pack(outcome: Row | Skip | None) -> dict[str, Any]:
    """Ranks send only plain values, so a row's table travels in Arrow's own format."""
    if not isinstance(outcome, Row):
        return {"skip": outcome}
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, outcome.table.schema) as writer:
        writer.write_table(outcome.table)
    return outcome._asdict() | {"table": sink.getvalue().to_pybytes()}


def _unpack(sent: dict[str, Any]) -> Row | Skip | None:
    if "skip" in sent:
        return Skip(*sent["skip"]) if sent["skip"] else None
    return Row(pa.ipc.open_stream(sent["table"]).read_all(), sent["notes"], sent["preview"])
