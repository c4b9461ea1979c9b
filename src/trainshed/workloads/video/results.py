"""What a finished run says: its counts, skipped.csv and the report's sections."""

import csv
import io
import re
from collections import Counter
from typing import NamedTuple

from trainshed.contract.result import Details, Result
from trainshed.errors import UserError, counted
from trainshed.files.atomic import write_atomically
from trainshed.files.spreadsheets import escape_formula
from trainshed.report.content import Card, Section, Table, write_sections
from trainshed.runs.directory import RunDir
from trainshed.workloads.video.clips import ClipSet
from trainshed.workloads.video.settings import VideoSettings
from trainshed.workloads.video.shards import ShardRecord

IN_REPORT, IN_MESSAGE = 1000, 10
NOTES = {
    "enlarged": "smaller than the target, and enlarged",
    "frames repeated": "slower than train_fps at least in places, so frames repeat",
    "turned or mirrored": "turned or mirrored, as their metadata asks",
    "non-square pixels": "stretched, because their pixels are not square",
    "interlaced": "interlaced, and not deinterlaced",
    "HDR": "HDR, and not tone-mapped, so they look flat",
    "caption cut": "embedded from the first 512 tokens of a longer caption",
}
REMEDIES = {
    "too short": "Lower data.num_frames.",
    "too long": "Raise data.video_length_tolerance_range, or cut the videos into clips.",
}


class SkippedClip(NamedTuple):
    entry: int  # in the list, counted from 1
    file_name: str
    reason: str
    detail: str


class VideoDetails(Details):
    skipped: dict[str, int]  # clips by reason
    written: dict[str, int]  # clips by their key in `NOTES`


def conclude(run: RunDir, clip_set: ClipSet, records: list[ShardRecord]) -> Result:
    whole = ShardRecord(fingerprint=clip_set.fingerprint, start=0, end=0)
    for record in sorted(records, key=lambda each: each.start):
        whole.extend(record)
    skipped = [SkippedClip(i + 1, clip_set.clips[i].name, *why) for i, why in whole.skipped.items()]
    _write_skipped(run, skipped)
    if not whole.rows:
        raise UserError(_nothing_usable(run, skipped))
    files = [run.shards / record.file_name for record in records if record.rows]
    size = sum(file.stat().st_size for file in files)
    reasons = Counter(each.reason for each in skipped)
    sections = [
        _counts_section(whole, reasons),
        *_skipped_section(run, skipped),
        _previews_section(clip_set, whole),
    ]
    write_sections(run, sections)
    clips = "synthetic clips" if clip_set.is_sample else "clips"
    verdict = (
        f"Wrote {whole.rows:,} of {whole.end:,} {clips} to "
        f"{counted(len(files), 'shard')}, {size / 1e6:,.1f} MB."
    )
    if skipped:
        why = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
        verdict += f" Skipped: {why}; see {run.skipped.name}."
    metrics = {"clips/listed": whole.end, "clips/written": whole.rows}
    metrics |= {"clips/skipped": len(skipped), "shards/files": len(files), "shards/bytes": size}
    notes = [_describe_rows(clip_set.settings)]
    details = VideoDetails(notes=notes, skipped=dict(reasons), written=whole.notes)
    return Result(metrics=dict(metrics), verdict=verdict, details=details)


def _write_skipped(run: RunDir, skipped: list[SkippedClip]) -> None:
    # A spreadsheet would run a name that starts like a formula; after ./ it is the same file.
    rows = (s._replace(file_name=re.sub(r"^(?=[-=+@])", "./", s.file_name)) for s in skipped)
    cells = ([escape_formula(str(cell)) for cell in row] for row in rows)
    csv.writer(text := io.StringIO()).writerows([SkippedClip._fields, *cells])
    write_atomically(run.skipped, text.getvalue())


def _nothing_usable(run: RunDir, skipped: list[SkippedClip]) -> str:
    lines = [f"  {s.file_name!r}: {s.reason}: {s.detail}" for s in skipped[:IN_MESSAGE]]
    if len(skipped) > IN_MESSAGE:
        lines.append(f"  and {len(skipped) - IN_MESSAGE:,} more, in {run.skipped.name}")
    reasons = dict.fromkeys(each.reason for each in skipped)
    remedies = [REMEDIES[each] for each in reasons if each in REMEDIES] or ["Mend or replace them."]
    return "\n".join(["No clip is usable:", *lines, " ".join([*remedies, "Start a new run."])])


def _describe_rows(settings: VideoSettings) -> str:
    clip = (
        f"{settings.num_frames} frames of {settings.max_width} x {settings.max_height} "
        f"at {settings.train_fps:g} fps"
    )
    if settings.model_path:
        return f"Each row holds the VAE latent of {clip}, and its caption's embedding."
    return f"Each row holds {clip}, as 8-bit RGB."


def _counts_section(whole: ShardRecord, reasons: Counter[str]) -> Section:
    counts = [("listed", whole.end), ("written", whole.rows)]
    counts += [(f"written: {NOTES.get(note, note)}", n) for note, n in sorted(whole.notes.items())]
    counts += [(f"skipped: {reason}", count) for reason, count in reasons.most_common()]
    rows = [[label, f"{count:,}"] for label, count in counts]
    return Section(name="counts", title="Clips", table=Table(columns=["", "clips"], rows=rows))


def _skipped_section(run: RunDir, skipped: list[SkippedClip]) -> list[Section]:
    rows = [[s.file_name, f"{s.entry:,}", s.reason, s.detail] for s in skipped[:IN_REPORT]]
    text = f"These are the first {IN_REPORT:,}. " if len(skipped) > IN_REPORT else ""
    section = Section(
        name="skipped",
        title="Skipped clips",
        text=f"{text}{run.skipped.name} lists them all.",
        table=Table(columns=["file", "entry", "reason", "detail"], rows=rows, text=True),
    )
    return [section] if skipped else []


def _previews_section(clip_set: ClipSet, whole: ShardRecord) -> Section:
    shown = ((clip_set.clips[index], jpeg) for index, jpeg in whole.previews.items())
    return Section(
        name="previews",
        title="The first clips",
        text="Four frames of each processed clip, from its first to its last.",
        cards=[Card(title=c.name, jpeg=jpeg, texts=[("", c.caption[:300])]) for c, jpeg in shown],
    )
