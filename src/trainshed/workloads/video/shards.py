"""The shards of a run, which are the only record of what is done.

A shard accounts for one range of the list: its rows are the usable clips, and its footer names
the others. It is named after the range's start, appears by a rename, and never changes. Where
shards are cut depends on the list alone, so copies of a run that went on in different places, with
different ranks or stops, hold the same shards and can be laid over one another.

The clips of an unfinished shard are saved as pieces of the same form in checkpoints/. Without them
those clips are simply processed again.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterator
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
from trainshed.runs.events import Checkpointed
from trainshed.workloads.progress import ProgressReporter
from trainshed.workloads.video.clips import ClipSet, Skip

logger = logging.getLogger(__name__)

FORMAT = 1
FOOTER = b"trainshed"
PATTERN = f"clips-{'[0-9]' * 9}.parquet"
PARTIAL = ".open.partial"
PREVIEWS = 12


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
    """On the head: says which entries of the list come next, and writes their outcomes in order."""

    def __init__(self, job: Job, clip_set: ClipSet) -> None:
        self._job, self._settings = job, clip_set.settings
        self._fingerprint, self._total = clip_set.fingerprint, len(clip_set.clips)
        self.finished = list(_finished_shards(job.run, self._fingerprint))
        self.done = sum(record.end - record.start for record in self.finished)
        self._rows = sum(record.rows for record in self.finished)
        spans = [(0, 0), *((each.start, each.end) for each in self.finished), (self._total, 0)]
        self._gaps = [range(end, start) for (_, end), (start, _) in pairwise(spans) if end < start]
        self._open: _OpenShard | None = None
        self._open_next()
        self._progress = ProgressReporter(job, self.done, self._total)
        self._report()

    @property
    def upcoming(self) -> range:
        """The entries up to the next finished shard; none at the end."""
        return range(self._open.unsaved.end, self._gaps[0].stop) if self._open else range(0)

    @property
    def summary(self) -> str:
        skipped = self.done - self._rows
        return f"{self._rows:,} written and {skipped:,} skipped of {self._total:,} clips"

    def add(self, outcome: ShardRow | Skip) -> None:
        """The outcome of the first upcoming entry."""
        assert self._open
        self._open.add(outcome, preview=self._needs_preview(self._open))
        self.done += 1
        if isinstance(outcome, ShardRow):
            self._rows += 1
        overdue = time.monotonic() - self._saved_at > 60 * self._job.config.checkpoint.every_minutes
        if self._is_complete(self._open):
            self._open_next()
        elif overdue or self._open.unsaved.rows >= self._settings.flush_frequency:
            self.save()
        self._report()

    def save(self) -> None:
        if self._open:
            self._open.save()
            self._announce_checkpoint()

    def abandon(self) -> None:
        if self._open:
            self._open.abandon()

    def _needs_preview(self, shard: "_OpenShard") -> bool:
        """The list's first rows get one, so a shard that is made again has the same bytes."""
        earlier = (each.rows for each in self.finished if each.start < shard.saved.start)
        return all(rows < PREVIEWS for rows in accumulate(earlier, initial=shard.rows))

    def _is_complete(self, shard: "_OpenShard") -> bool:
        return shard.rows >= self._settings.samples_per_file or not self.upcoming

    def _open_next(self) -> None:
        """Finish the open shard and open the next, which saved pieces may fill at once."""
        while self._gaps and (not self._open or self._is_complete(self._open)):
            if self._open:
                record, self._open = self._open.finish(), None
                self.finished.append(record)
                rest = range(record.end, self._gaps[0].stop)
                self._gaps[:1] = [rest] if rest else []
            if self._gaps:
                self._open = _OpenShard(self._job.run, self._fingerprint, self._gaps[0])
                self.done += self._open.saved.end - self._open.saved.start
                self._rows += self._open.rows
        self._announce_checkpoint()

    def _announce_checkpoint(self) -> None:
        self._saved_at = time.monotonic()
        if self._rows:  # a run that has only skipped clips has nothing to lose
            self._job.emit(Checkpointed(self.done))

    def _report(self) -> None:
        skipped = self.done - self._rows
        self._progress.report(self.done, {"clips/written": self._rows, "clips/skipped": skipped})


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


class _OpenShard:
    """The shard being filled. Rows go straight to disk, so memory holds one clip."""

    def __init__(self, run: RunDir, fingerprint: str, gap: range) -> None:
        """It starts where the gap does, with the saved pieces that follow on inside the gap."""
        self._run, self._pieces = run, list[Path]()
        self._writer: pq.ParquetWriter | None = None
        self.saved = ShardRecord(fingerprint=fingerprint, start=gap.start, end=gap.start)
        while (file := run.checkpoints / self.saved.following().file_name).exists():
            if not (piece := _read_record(file, fingerprint)) or piece.end > gap.stop:
                break
            self.saved.extend(piece)
            self._pieces.append(file)
        self.unsaved = self.saved.following()

    @property
    def rows(self) -> int:
        return self.saved.rows + self.unsaved.rows

    def add(self, outcome: ShardRow | Skip, *, preview: bool) -> None:
        """The outcome of the list's next entry."""
        record = self.unsaved
        if isinstance(outcome, Skip):
            record.skipped[record.end] = outcome
        else:
            self._write(outcome.table)
            record.notes = dict(Counter(record.notes) + Counter(outcome.notes))
            if preview:
                record.previews[record.end] = outcome.preview
        record.end += 1

    def save(self) -> None:
        """Make the rows so far survive a kill."""
        if self._writer:
            self._pieces.append(self._close(self.unsaved, self._run.checkpoints))
            self._count_as_saved()

    def finish(self) -> ShardRecord:
        """A shard without rows leaves no file; a resume looks at its entries again."""
        if self._pieces:
            self.save()
            for piece in self._pieces:
                with pq.ParquetFile(piece) as file:
                    for group in range(file.num_row_groups):
                        self._write(file.read_row_group(group, use_threads=False))
        self._count_as_saved()
        if self._writer:
            self._close(self.saved, self._run.shards)
        for piece in self._pieces:
            piece.unlink()
        return self.saved

    def abandon(self) -> None:
        if self._writer:
            with suppress(OSError):
                self._writer.close()
        (self._run.shards / PARTIAL).unlink(missing_ok=True)  # the disk may be full

    def _count_as_saved(self) -> None:
        self.saved.extend(self.unsaved)
        self.unsaved = self.saved.following()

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
