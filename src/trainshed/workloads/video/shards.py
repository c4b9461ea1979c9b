"""The shards of a run, which are the only record of what is done.

A shard accounts for one range of the list: its rows are the usable clips, and its footer names
the others. It is named after the range's start, appears by a rename, and never changes. Where
shards are cut depends on the list alone, so copies of a run that went on in different places, with
different ranks or stops, hold the same shards and can be laid over one another.

The clips of an unfinished shard are saved as pieces of the same form in checkpoints/. Without them
those clips are simply processed again.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from trainshed.contract.workload import Job
from trainshed.errors import UserError
from trainshed.files.atomic import put_in_place
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Checkpointed, Progress
from trainshed.workloads.video.clips import ClipSet, Skip

logger = logging.getLogger(__name__)

FORMAT = 1
FOOTER = b"trainshed"
PATTERN = f"clips-{'[0-9]' * 9}.parquet"
PARTIAL = ".open.partial"
PREVIEWS = 12
SECONDS_BETWEEN_EVENTS = 0.25
SECONDS_BETWEEN_METRICS = 5


class ShardRow(NamedTuple):
    table: pa.Table
    notes: list[str]
    preview: str  # a JPEG in base64


class ShardRecord(BaseModel):
    """A footer: what became of the entries from `start` up to `end`, counted from 0."""

    format: int = FORMAT
    fingerprint: str
    start: int
    end: int
    skipped: dict[int, Skip] = {}
    notes: dict[str, int] = {}
    previews: dict[int, str] = {}

    @property
    def rows(self) -> int:
        return self.end - self.start - len(self.skipped)

    @property
    def file_name(self) -> str:
        return f"clips-{self.start:09}.parquet"

    def following(self) -> "ShardRecord":
        return ShardRecord(fingerprint=self.fingerprint, start=self.end, end=self.end)

    def extend(self, other: "ShardRecord") -> None:
        self.end = other.end
        self.skipped |= other.skipped
        self.previews |= other.previews
        self.notes = dict(Counter(self.notes) + Counter(other.notes))


class ShardWriter:
    """The head's. Rows go straight to disk, so memory holds one clip."""

    def __init__(self, job: Job, clip_set: ClipSet) -> None:
        self._job, self._run, self._settings = job, job.run, clip_set.settings
        self._fingerprint, self._total = clip_set.fingerprint, len(clip_set.clips)
        self.finished = list(_finished_shards(job.run, self._fingerprint))
        self._done = sum(record.end - record.start for record in self.finished)
        self._rows = sum(record.rows for record in self.finished)
        self._writer: pq.ParquetWriter | None = None
        self._first: tuple[float, int] | None = None  # when this attempt began, and at which entry
        self._sent_at = self._logged_at = -math.inf

    @property
    def summary(self) -> str:
        skipped = self._done - self._rows
        return f"{self._rows:,} written and {skipped:,} skipped of {self._total:,} clips"

    def fill_gaps(self, outcome_of: Callable[[range], ShardRow | Skip]) -> None:
        """Write the missing shards.

        `outcome_of` gets a gap's remaining entries, and returns the row or the skip for the first
        of them.
        """
        spans = [(0, 0), *((each.start, each.end) for each in self.finished), (self._total, 0)]
        try:
            for (_, start), (stop, _) in pairwise(spans):
                while start < stop:
                    self.finished.append(self._write_shard(start, stop, outcome_of))
                    start = self.finished[-1].end
        finally:
            if self._writer:
                with suppress(OSError):
                    self._writer.close()
            (self._run.shards / PARTIAL).unlink(missing_ok=True)  # the disk may be full
        self.save()
        self._report()

    def _write_shard(
        self, start: int, stop: int, outcome_of: Callable[[range], ShardRow | Skip]
    ) -> ShardRecord:
        """A shard without rows leaves no file; a resume looks at its entries again."""
        shard = self._resume_shard(start, stop)
        self.save()
        while shard.rows < self._settings.samples_per_file and shard.end < stop:
            minutes = (time.monotonic() - self._saved_at) / 60
            overdue = minutes > self._job.config.checkpoint.every_minutes
            if overdue or self._unsaved.rows >= self._settings.flush_frequency:
                self.save()
            self._report()
            self._add(outcome_of(range(shard.end, stop)), shard)
        if self._pieces:
            self._save_piece()
        for piece in self._pieces:
            with pq.ParquetFile(piece) as file:
                for group in range(file.num_row_groups):
                    self._write(file.read_row_group(group, use_threads=False))
        if self._writer:
            self._close(shard, self._run.shards)
        for piece in self._pieces:
            piece.unlink()
        return shard

    def _resume_shard(self, start: int, stop: int) -> ShardRecord:
        """With the saved pieces that follow on from `start` and end by `stop`."""
        shard = ShardRecord(fingerprint=self._fingerprint, start=start, end=start)
        self._pieces = list[Path]()
        while (file := self._run.checkpoints / shard.following().file_name).exists():
            if not (piece := _read_record(file, self._fingerprint)) or piece.end > stop:
                break
            shard.extend(piece)
            self._pieces.append(file)
        self._unsaved = shard.following()
        self._done += shard.end - start
        self._rows += shard.rows
        return shard

    def _add(self, outcome: ShardRow | Skip, shard: ShardRecord) -> None:
        entry = shard.following()
        entry.end += 1
        if isinstance(outcome, Skip):
            entry.skipped[entry.start] = outcome
        else:
            self._write(outcome.table)
            entry.notes = Counter(outcome.notes)
            # The list's first rows get a preview, so a shard that is made again is the same.
            earlier = (each.rows for each in self.finished if each.start < shard.start)
            if all(rows < PREVIEWS for rows in accumulate(earlier, initial=shard.rows)):
                entry.previews[entry.start] = outcome.preview
        shard.extend(entry)
        self._unsaved.extend(entry)
        self._done += 1
        self._rows += entry.rows

    def save(self) -> None:
        """Make the rows so far survive a kill."""
        self._save_piece()
        self._saved_at = time.monotonic()
        if self._rows:  # a run that has only skipped clips has nothing to lose
            self._job.emit(Checkpointed(self._done))

    def _save_piece(self) -> None:
        if self._writer:
            self._pieces.append(self._close(self._unsaved, self._run.checkpoints))
            self._unsaved = self._unsaved.following()

    def _report(self) -> None:
        """After the first call, a `UserError` no longer undoes the attempt."""
        now, done, left = time.monotonic(), self._done, self._total - self._done
        if done and not self._first:
            logger.info("Resuming: %s.", self.summary)
        self._first = self._first or (now, done)
        speed = (done - self._first[1]) / max(now - self._first[0], 1e-9)
        if not left or now - self._sent_at >= SECONDS_BETWEEN_EVENTS:
            self._job.emit(Progress(done, self._total, 0, 0, None, left / speed if speed else None))
            self._sent_at = now
        if not left or now - self._logged_at >= SECONDS_BETWEEN_METRICS:
            rate = {"throughput/items_per_second": speed} if speed else {}
            counts = {"clips/written": self._rows, "clips/skipped": done - self._rows}
            self._job.log(done, counts | rate)
            self._logged_at = now

    def _write(self, table: pa.Table) -> None:
        """Each row is a row group, so that a reader can fetch one clip without the others."""
        if not self._writer:
            self._run.shards.mkdir(exist_ok=True)
            self._writer = pq.ParquetWriter(
                self._run.shards / PARTIAL,
                table.schema,
                compression="zstd",
                use_dictionary=False,  # both would copy each clip
                write_statistics=False,
                write_page_checksum=True,
                store_schema=False,
            )
        self._writer.write_table(table)

    def _close(self, record: ShardRecord, folder: Path) -> Path:
        assert self._writer
        self._writer.add_key_value_metadata({FOOTER: record.model_dump_json()})
        self._writer.close()
        self._writer = None
        put_in_place(self._run.shards / PARTIAL, folder / record.file_name)
        return folder / record.file_name


def _read_record(file: Path, fingerprint: str) -> ShardRecord | None:
    """A file that cannot be read, as after an interrupted copy, is removed to be made again."""
    try:
        record = ShardRecord.model_validate_json((pq.read_metadata(file).metadata or {})[FOOTER])
    except (KeyError, ValueError, OSError) as error:
        if getattr(error, "errno", None):  # the system's; Arrow's own, for a bad footer, have none
            raise
        logger.warning("%s is damaged; its clips are processed again.", file.name)
        file.unlink()
        return None
    if record.format > FORMAT:
        raise UserError(f"{file} has format {record.format}. Upgrade trainshed.")
    if record.fingerprint != fingerprint:
        raise UserError(f"{file} was made from other data. Start a new run, in another run_dir.")
    return record


def _finished_shards(run: RunDir, fingerprint: str) -> Iterator[ShardRecord]:
    """In the list's order, with gaps where a shard is missing."""
    end = 0
    for file in sorted(run.shards.glob(PATTERN)):
        if not (record := _read_record(file, fingerprint)):
            continue
        if record.start < end:  # two copies of the run disagreed on whether a clip is usable
            logger.warning("%s repeats clips of the shard before it, and is made again.", file.name)
            file.unlink()
        else:
            end = record.end
            yield record


def discard_leftovers(run: RunDir) -> None:
    for file in (run.shards / PARTIAL, *run.checkpoints.glob(PATTERN)):
        file.unlink(missing_ok=True)
    for folder in (run.checkpoints, run.shards):
        with suppress(OSError):
            folder.rmdir()
