"""The shards of a run, which are the only record of what is done.

A shard accounts for one stretch of the list: its rows are the usable clips, and its footer names
the others. It is named after the stretch's start, appears by a rename, and never changes. Where
shards are cut depends on the list alone, so copies of a run that went on in different places, with
different ranks or stops, hold the same shards and can be laid over one another.

The clips of an unfinished shard are saved as pieces of the same form in checkpoints/. Without them
those clips are simply processed again.
"""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from trainshed.errors import UserError
from trainshed.files.atomic import put_in_place
from trainshed.runs.directory import RunDir
from trainshed.workloads.video.clips import Skip
from trainshed.workloads.video.rows import Row

logger = logging.getLogger(__name__)

FORMAT = 1
FOOTER = b"trainshed"
PATTERN = f"clips-{'[0-9]' * 9}.parquet"
PARTIAL = ".open.partial"


class Stretch(BaseModel):
    """What became of the entries from `start` up to `end`, counted from 0."""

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

    def following(self) -> "Stretch":
        return Stretch(fingerprint=self.fingerprint, start=self.end, end=self.end)

    def extend(self, other: "Stretch") -> None:
        self.end = other.end
        self.skipped |= other.skipped
        self.previews |= other.previews
        self.notes = dict(Counter(self.notes) + Counter(other.notes))


def read_stretch(file: Path, fingerprint: str) -> Stretch | None:
    """A file that cannot be read, as after an interrupted copy, is removed to be made again."""
    try:
        stretch = Stretch.model_validate_json((pq.read_metadata(file).metadata or {})[FOOTER])
    except (KeyError, ValueError, OSError) as error:
        if getattr(error, "errno", None):  # the system's; Arrow's own, for a bad footer, have none
            raise
        logger.warning("%s is damaged; its clips are processed again.", file.name)
        file.unlink()
        return None
    if stretch.format > FORMAT:
        raise UserError(f"{file} has format {stretch.format}. Upgrade trainshed.")
    if stretch.fingerprint != fingerprint:
        raise UserError(f"{file} was made from other data. Start a new run, in another run_dir.")
    return stretch


def finished_shards(run: RunDir, fingerprint: str) -> Iterator[Stretch]:
    """In the list's order, with gaps where a shard is missing."""
    end = 0
    for file in sorted(run.shards.glob(PATTERN)):
        if not (stretch := read_stretch(file, fingerprint)):
            continue
        if stretch.start < end:  # two copies of the run disagreed on whether a clip is usable
            logger.warning("%s repeats clips of the shard before it, and is made again.", file.name)
            file.unlink()
        else:
            end = stretch.end
            yield stretch


def discard_leftovers(run: RunDir) -> None:
    for file in (run.shards / PARTIAL, *run.checkpoints.glob(PATTERN)):
        file.unlink(missing_ok=True)
    for folder in (run.checkpoints, run.shards):
        with suppress(OSError):
            folder.rmdir()


class OpenShard:
    """The shard being filled. Rows go straight to disk, so memory holds one clip."""

    def __init__(self, run: RunDir, fingerprint: str, start: int, limit: int) -> None:
        """Takes up the saved pieces that lead on from `start` and end by `limit`."""
        self._run, self._pieces = run, list[Path]()
        self._writer: pq.ParquetWriter | None = None
        self.saved = Stretch(fingerprint=fingerprint, start=start, end=start)
        while (file := run.checkpoints / self.saved.following().file_name).exists():
            if not (piece := read_stretch(file, fingerprint)) or piece.end > limit:
                break
            self.saved.extend(piece)
            self._pieces.append(file)
        self.unsaved = self.saved.following()

    @property
    def rows(self) -> int:
        return self.saved.rows + self.unsaved.rows

    def add(self, outcome: Row | Skip, *, preview: bool) -> None:
        """The outcome of the list's next entry."""
        stretch = self.unsaved
        if isinstance(outcome, Skip):
            stretch.skipped[stretch.end] = outcome
        else:
            self._write(outcome.table)
            stretch.notes = dict(Counter(stretch.notes) + Counter(outcome.notes))
            stretch.previews |= {stretch.end: outcome.preview} if preview else {}
        stretch.end += 1

    def save(self) -> None:
        """Make the rows so far survive a kill."""
        if self._writer:
            self._pieces.append(self._close(self.unsaved, self._run.checkpoints))
            self._count_as_saved()

    def finish(self) -> Stretch:
        """A stretch without rows leaves no file; a resume looks at its entries again."""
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

    def _close(self, stretch: Stretch, folder: Path) -> Path:
        assert self._writer
        self._writer.add_key_value_metadata({FOOTER: stretch.model_dump_json()})
        self._writer.close()
        self._writer = None
        put_in_place(self._run.shards / PARTIAL, folder / stretch.file_name)
        return folder / stretch.file_name
