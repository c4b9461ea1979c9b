"""From clips to shards. The head hands each rank a clip, and writes their rows in order.

So the ranks need no shared disk, and their number leaves no trace in the shards.
"""

import base64
import io
import logging
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from trainshed.contract.result import Result
from trainshed.contract.workload import Job
from trainshed.runs.stopping import STOP_SIGNALS, Stopped, handling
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
        self._outcomes: dict[int, ShardRow | Skip] = {}  # of the last round, by entry

    def run(self, job: Job) -> None:
        if pipeline := self._clip_set.pipeline:
            hardware = job.hardware
            for note in hardware.notes:
                logger.warning("%s", note)
            logger.info("Loading the encoders on %s, %s.", hardware.actual, hardware.precision)
            self._encoders = Encoders(pipeline, job.device, hardware.precision)
        with handling(STOP_SIGNALS, job.stop.at_next_step):
            if job.ranks.is_head:
                self._writer = ShardWriter(job, self._clip_set)
                self._writer.fill_gaps(partial(self._first_outcome, job))
                self._share_round(job, None)
            else:
                while self._share_round(job, None) is not None:
                    pass  # the head leads

    def conclude(self, job: Job) -> Result:
        discard_leftovers(job.run)
        return conclude(job.run, self._clip_set, self._writer.finished)

    def _first_outcome(self, job: Job, entries: range) -> ShardRow | Skip:
        """A round screens entries until each rank has a usable one, and then decodes those."""
        if entries[0] not in self._outcomes:
            usable, deadline = list[int](), time.monotonic() + SCREENING_SECONDS
            self._outcomes = {}
            for index in entries:
                clip = self._clip_set.clips[index]
                if skip := clip.skip or screen(clip.path, self._settings):
                    self._outcomes[index] = skip
                    if not clip.skip:
                        require_disk(clip)
                else:
                    usable.append(index)
                if len(usable) == job.ranks.size or time.monotonic() > deadline:
                    break
            self._outcomes |= self._share_round(job, usable) or {}
        return self._outcomes.pop(entries[0])

    def _share_round(self, job: Job, usable: list[int] | None) -> dict[int, ShardRow | Skip] | None:
        """Each rank decodes one of the head's entries, if there are enough. None ends the job."""
        self._stop_if_asked(job)
        ranks = job.ranks
        if (usable := ranks.from_head(usable)) is None:
            return None
        mine = [self._process(index, job) for index in usable[ranks.rank : ranks.rank + 1]]
        theirs = ranks.to_head([] if ranks.is_head else list(map(_pack, mine)))
        outcomes = mine + [_unpack(packed) for sent in theirs for packed in sent]
        return dict(zip(usable, outcomes, strict=True)) if ranks.is_head else {}

    def _process(self, index: int, job: Job) -> ShardRow | Skip:
        clip = self._clip_set.clips[index]
        decoded = decode(clip.path, self._settings, job.hardware.threads)
        if isinstance(decoded, Skip):
            require_disk(clip)
            return decoded
        return make_row(clip, decoded, self._settings, self._encoders)

    def _stop_if_asked(self, job: Job) -> None:
        """If any rank got a signal, all stop once the head has saved."""
        mine = job.stop.signum
        signals, askers = job.ranks.sum(mine, bool(mine))
        if askers:
            if job.ranks.is_head:
                self._writer.save()
                logger.info("Saved: %s.", self._writer.summary)
            job.ranks.sum(0)  # a barrier
            raise Stopped(mine or round(signals / askers))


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


def _pack(outcome: ShardRow | Skip) -> dict[str, Any]:
    """Ranks send only plain values, so a row's table travels in Arrow's own format."""
    if isinstance(outcome, Skip):
        return {"skip": outcome}
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, outcome.table.schema) as writer:
        writer.write_table(outcome.table)
    return outcome._asdict() | {"table": sink.getvalue().to_pybytes()}


def _unpack(sent: dict[str, Any]) -> ShardRow | Skip:
    if "skip" in sent:
        return Skip(*sent["skip"])
    return ShardRow(pa.ipc.open_stream(sent["table"]).read_all(), sent["notes"], sent["preview"])
