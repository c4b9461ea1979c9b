"""What a finished run says: its counts, skipped.csv and the report's sections."""

import csv
import io
import re
from collections import Counter
from typing import NamedTuple

from trainshed.engine.conversion import Converted
from trainshed.errors import UserError
from trainshed.files.atomic import write_atomically
from trainshed.files.spreadsheets import escape_formula
from trainshed.report.content import Card, Section, Table, write_sections
from trainshed.runs.directory import RunDir
from trainshed.workloads.video.settings import VideoSettings
from trainshed.workloads.video.shards import Stretch
from trainshed.workloads.video.source import Collection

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


class Skipped(NamedTuple):
    entry: int  # in the list, counted from 1
    file_name: str
    reason: str
    detail: str


def conclude(run: RunDir, collection: Collection, stretches: list[Stretch]) -> Converted:
    whole = Stretch(fingerprint=collection.fingerprint, start=0, end=0)
    for stretch in sorted(stretches, key=lambda each: each.start):
        whole.extend(stretch)
    skipped = [Skipped(i + 1, collection.clips[i].name, *why) for i, why in whole.skipped.items()]
    _write_skipped(run, skipped)
    if not whole.rows:
        raise UserError(_nothing_usable(run, skipped))
    files = [run.shards / stretch.file_name for stretch in stretches if stretch.rows]
    size = sum(file.stat().st_size for file in files)
    reasons = Counter(each.reason for each in skipped)
    sections = [_counts(whole, reasons), *_skipped(run, skipped), _previews(collection, whole)]
    write_sections(run, sections)
    verdict = (
        f"Wrote {whole.rows:,} of {whole.end:,} {'synthetic ' * collection.is_sample}clips to "
        f"{len(files):,} shard{'s' * (len(files) > 1)}, {size / 1e6:,.1f} MB."
    )
    if skipped:
        why = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
        verdict += f" Skipped: {why}; see {run.skipped.name}."
    metrics = {"clips/listed": whole.end, "clips/written": whole.rows}
    metrics |= {"clips/skipped": len(skipped), "shards/files": len(files), "shards/bytes": size}
    details = {"notes": [_content(collection.settings)], "skipped": dict(reasons)}
    return Converted(verdict, dict(metrics), details | {"written": whole.notes})


def _write_skipped(run: RunDir, skipped: list[Skipped]) -> None:
    # A spreadsheet would run a name that starts like a formula; after ./ it is the same file.
    rows = (s._replace(file_name=re.sub(r"^(?=[-=+@])", "./", s.file_name)) for s in skipped)
    cells = ([escape_formula(str(cell)) for cell in row] for row in rows)
    csv.writer(text := io.StringIO()).writerows([Skipped._fields, *cells])
    write_atomically(run.skipped, text.getvalue())


def _nothing_usable(run: RunDir, skipped: list[Skipped]) -> str:
    lines = [f"  {s.file_name!r}: {s.reason}: {s.detail}" for s in skipped[:IN_MESSAGE]]
    if len(skipped) > IN_MESSAGE:
        lines.append(f"  and {len(skipped) - IN_MESSAGE:,} more, in {run.skipped.name}")
    reasons = dict.fromkeys(each.reason for each in skipped)
    remedies = [REMEDIES[each] for each in reasons if each in REMEDIES] or ["Mend or replace them."]
    return "\n".join(["No clip is usable:", *lines, " ".join([*remedies, "Start a new run."])])


def _content(settings: VideoSettings) -> str:
    clip = (
        f"{settings.num_frames} frames of {settings.max_width} x {settings.max_height} "
        f"at {settings.train_fps:g} fps"
    )
    if settings.model_path:
        return f"Each row holds the VAE latent of {clip}, and its caption's embedding."
    return f"Each row holds {clip}, as 8-bit RGB."


def _counts(whole: Stretch, reasons: Counter[str]) -> Section:
    counts = [("listed", whole.end), ("written", whole.rows)]
    counts += [(f"written: {NOTES.get(note, note)}", n) for note, n in sorted(whole.notes.items())]
    counts += [(f"skipped: {reason}", count) for reason, count in reasons.most_common()]
    rows = [[label, f"{count:,}"] for label, count in counts]
    return Section(name="counts", title="Clips", table=Table(columns=["", "clips"], rows=rows))


def _skipped(run: RunDir, skipped: list[Skipped]) -> list[Section]:
    rows = [[s.file_name, f"{s.entry:,}", s.reason, s.detail] for s in skipped[:IN_REPORT]]
    text = f"These are the first {IN_REPORT:,}. " * (len(skipped) > IN_REPORT)
    section = Section(
        name="skipped",
        title="Skipped clips",
        text=f"{text}{run.skipped.name} lists them all.",
        table=Table(columns=["file", "entry", "reason", "detail"], rows=rows, text=True),
    )
    return [section] if skipped else []


def _previews(collection: Collection, whole: Stretch) -> Section:
    shown = ((collection.clips[index], jpeg) for index, jpeg in whole.previews.items())
    return Section(
        name="previews",
        title="The first clips",
        text="Four frames of each processed clip, from its first to its last.",
        cards=[Card(title=c.name, jpeg=jpeg, texts=[("", c.caption[:300])]) for c, jpeg in shown],
    )
