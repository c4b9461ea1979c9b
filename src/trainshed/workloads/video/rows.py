"""One clip as a row of a shard. The columns are named as in FastVideo's preprocessing."""

import base64
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from trainshed.workloads.video.clips import Clip
from trainshed.workloads.video.decoding import Decoded
from trainshed.workloads.video.settings import VideoSettings

if TYPE_CHECKING:
    from trainshed.workloads.video.encoders import Encoders

PREVIEW_SIZE = (240, 160)


class Row(NamedTuple):
    table: pa.Table
    notes: list[str]
    preview: str  # a JPEG in base64


def make_row(
    clip: Clip, decoded: Decoded, settings: VideoSettings, encoders: "Encoders | None"
) -> Row:
    frames, notes = decoded.frames, list(decoded.notes)
    arrays: dict[str, NDArray[Any]] = {"video": frames}
    if encoders:
        embedding, cut = encoders.text(clip.caption)
        arrays = {"vae_latent": encoders.video(frames), "text_embedding": embedding}
        notes += ["caption cut"] * cut
    if settings.workload_type == "i2v":
        arrays |= {"first_frame_latent": encoders.first_frame(frames)} if encoders else {}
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
    return Row(pa.table(columns | dict(_array_columns(arrays))), notes, _preview(frames))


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
