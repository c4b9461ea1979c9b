"""From clips to shards. The head hands each rank a clip, and writes their rows in order.

So the ranks need no shared disk, and their number leaves no trace in the shards.
"""

import base64
import io
import logging
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from trainshed.contract.result import Result
from trainshed.contract.workload import Job
from trainshed.runs.stopping import STOP_SIGNALS, handling
from trainshed.workloads.progress import stop_if_asked
from trainshed.workloads.video.clips import Clip, ClipSet, Skip, require_disk
from trainshed.workloads.video.decoding import Decoded, decode, screen
from trainshed.workloads.video.encoders import Encoders
from trainshed.workloads.video.results import conclude
from trainshed.workloads.video.settings import VideoSettings
from trainshed.workloads.video.shards import ShardRow, ShardWriter, discard_leftovers

logger = logging.getLogger(__name__)

SCREENING_SECONDS = 1  # a long row of unusable files must not hold up a stop
PREVIEW_SIZE = (240, 160)


class ClipConversion:
    _writer: ShardWriter  # only the head has one

    def __init__(self, clip_set: ClipSet) -> None:
        self._clip_set, self._settings = clip_set, clip_set.settings
        self._encoders: Encoders | None = None

    def run(self, job: Job) -> None:
        if pipeline := self._clip_set.pipeline:
            hardware = job.hardware
            for note in hardware.notes:
                logger.warning("%s", note)
            logger.info("Loading the encoders on %s, %s.", hardware.actual, hardware.precision)
            self._encoders = Encoders(pipeline, job.device, hardware.precision)
        with handling(STOP_SIGNALS, job.stop.at_next_step):
            if job.ranks.is_head:
                self._run_head(job)
            else:
                self._run_other_rank(job)

    def conclude(self, job: Job) -> Result:
        discard_leftovers(job.run)
        return conclude(job.run, self._clip_set, self._writer.finished)

    def _run_head(self, job: Job) -> None:
        self._writer = ShardWriter(job, self._clip_set)
        if self._writer.done:
            logger.info("Resuming: %s.", self._writer.summary)
        try:
            while skips := self._screen_next(job.ranks.size):
                usable = job.ranks.from_head([index for index in skips if not skips[index]])
                mine = self._process(usable, job)
                outcomes = iter([mine, *map(_unpack, job.ranks.to_head(_pack(None))[1:])])
                for skip in skips.values():
                    outcome = skip or next(outcomes)
                    assert outcome
                    self._writer.add(outcome)
                stop_if_asked(job, self._save)
            job.ranks.from_head(None)  # the other ranks are done
        finally:
            self._writer.abandon()

    def _run_other_rank(self, job: Job) -> None:
        while (usable := job.ranks.from_head(list[int]())) is not None:
            job.ranks.to_head(_pack(self._process(usable, job)))
            stop_if_asked(job, self._save)

    def _screen_next(self, ranks: int) -> dict[int, Skip | None]:
        """The next entries, each with any reason to skip it, up to a usable one for each rank."""
        skips: dict[int, Skip | None] = {}
        deadline = time.monotonic() + SCREENING_SECONDS
        for index in self._writer.upcoming:
            clip = self._clip_set.clips[index]
            skips[index] = clip.skip or screen(clip.path, self._settings)
            if not skips[index]:
                ranks -= 1
            elif not clip.skip:
                require_disk(clip)
            if not ranks or time.monotonic() > deadline:
                break
        return skips

    def _process(self, usable: list[int], job: Job) -> ShardRow | Skip | None:
        """This rank's clip among the usable entries; None if there are fewer than ranks."""
        if job.ranks.rank >= len(usable):
            return None
        clip = self._clip_set.clips[usable[job.ranks.rank]]
        decoded = decode(clip.path, self._settings, job.hardware.threads)
        if isinstance(decoded, Skip):
            require_disk(clip)
            return decoded
        return make_row(clip, decoded, self._settings, self._encoders)

    def _save(self) -> None:
        self._writer.save()
        logger.info("Saved: %s.", self._writer.summary)


def make_row(
    clip: Clip, decoded: Decoded, settings: VideoSettings, encoders: Encoders | None
) -> ShardRow:
    """The columns are named as in FastVideo's preprocessing."""
    frames, notes = decoded.frames, list(decoded.notes)
    arrays: dict[str, NDArray[Any]] = {"video": frames}
    if encoders:
        embedding, cut = encoders.text(clip.caption)
        arrays = {"vae_latent": encoders.video(frames), "text_embedding": embedding}
        if cut:
            notes.append("caption cut")
    if settings.workload_type == "i2v":
        if encoders:
            arrays["first_frame_latent"] = encoders.first_frame(frames)
        arrays["pil_image"] = frames[0]
    columns = {
        "id": [clip.id],
        "file_name": [clip.name],
        "caption": [clip.caption],
        "media_type": ["video"],
        "width": [settings.max_width],
        "height": [settings.max_height],
        "num_frames": [settings.num_frames],
        "duration_sec": [float(settings.seconds)],
        "fps": [float(settings.train_fps)],
    }
    return ShardRow(pa.table(columns | dict(_array_columns(arrays))), notes, _preview(frames))


def _array_columns(arrays: dict[str, NDArray[Any]]) -> Iterator[tuple[str, Any]]:
    for name, array in arrays.items():
        content = pa.py_buffer(np.ascontiguousarray(array))  # not a copy: a clip is 92 MB
        offsets = pa.py_buffer(np.array([0, content.size], np.int32))
        yield f"{name}_bytes", pa.Array.from_buffers(pa.binary(), 1, [None, offsets, content])
        yield f"{name}_shape", [list(array.shape)]
        yield f"{name}_dtype", [str(array.dtype)]


def _preview(frames: NDArray[np.uint8]) -> str:
    """Four frames from the first to the last, two by two."""
    tiles = []
    for index in np.linspace(0, len(frames) - 1, 4).round().astype(int):
        image = Image.fromarray(frames[index])
        image.thumbnail(PREVIEW_SIZE)
        tiles.append(np.pad(np.asarray(image), ((0, 3), (0, 3), (0, 0)), constant_values=255))
    sheet = np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])[:-3, :-3]
    Image.fromarray(sheet).save(content := io.BytesIO(), "JPEG", quality=85)
    return base64.b64encode(content.getvalue()).decode()


def _pack(outcome: ShardRow | Skip | None) -> dict[str, Any]:
    """Ranks send only plain values, so a row's table travels in Arrow's own format."""
    if not isinstance(outcome, ShardRow):
        return {"skip": outcome}
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, outcome.table.schema) as writer:
        writer.write_table(outcome.table)
    return outcome._asdict() | {"table": sink.getvalue().to_pybytes()}


def _unpack(sent: dict[str, Any]) -> ShardRow | Skip | None:
    if "skip" in sent:
        return Skip(*sent["skip"]) if sent["skip"] else None
    return ShardRow(pa.ipc.open_stream(sent["table"]).read_all(), sent["notes"], sent["preview"])
