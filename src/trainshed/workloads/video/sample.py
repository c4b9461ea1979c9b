"""The built-in sample: synthetic clips of moving shapes, one of them too short on purpose."""

import io
import json
from pathlib import Path

import av
from PIL import Image, ImageDraw

from trainshed.files.atomic import write_atomically
from trainshed.files.cache import locked_entry
from trainshed.workloads.video.listing import LIST_NAME, ClipList, ListedClip
from trainshed.workloads.video.settings import VideoSettings

WARNING = "This is a synthetic sample of moving shapes. Give your own clips with data.path=FOLDER."
WIDTH, HEIGHT = 416, 240
SCENES = {  # colour, corners (0: a disc), direction, and share of the length that a clip needs
    "disc": ("crimson", 0, "right", 1),
    "square": ("royalblue", 4, "left", 1),
    "triangle": ("seagreen", 3, "right", 1),
    "brief": ("orange", 6, "left", 0.4),
}


def sample_listing(settings: VideoSettings, cache: Path, *, write: bool) -> ClipList:
    """The clips are made as long as the settings ask, at twice their frame rate."""
    root = cache / f"video-sample-1-{settings.num_frames}-{settings.train_fps}"
    entries = [
        ListedClip(f"{name}.mov", f"Synthetic: a {colour} shape moves to the {direction}.")
        for name, (colour, _, direction, _) in SCENES.items()
    ]
    if write:
        with locked_entry(root, evict="video-sample-*"):
            for name in SCENES:
                if not (file := root / f"{name}.mov").exists():
                    write_atomically(file, _clip(name, settings))
            listed = [{"path": entry.name, "cap": entry.caption} for entry in entries]
            write_atomically(root / LIST_NAME, json.dumps(listed, indent=2))
    return ClipList(root, root / LIST_NAME, entries, [WARNING])


def _clip(name: str, settings: VideoSettings) -> bytes:
    colour, corners, direction, share = SCENES[name]
    count, content = max(1, int(2 * settings.num_frames * share)), io.BytesIO()
    with av.open(content, "w", "mov") as container:
        stream = container.add_stream("png", 2 / settings.interval)
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height, stream.pix_fmt = WIDTH, HEIGHT, "rgb24"
        for index in range(count):
            way = index / count if direction == "right" else 1 - index / count
            image = _scene(colour, corners, WIDTH * (0.15 + 0.7 * way))
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    return content.getvalue()


def _scene(colour: str, corners: int, x: float) -> Image.Image:
    image = Image.new("RGB", (WIDTH, HEIGHT), "lavender")
    draw = ImageDraw.Draw(image)
    draw.regular_polygon((x, HEIGHT / 2, HEIGHT / 5), corners or 64, fill=colour)
    draw.text((8, HEIGHT - 20), "synthetic", fill="gray")
    return image
