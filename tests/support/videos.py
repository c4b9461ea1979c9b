"""Small video files whose frames can be told apart, and what the shards of a run hold."""

import csv
import json
import subprocess
from fractions import Fraction

import av
import numpy as np
import pyarrow.parquet as pq

from tests.support.training import HERE
from trainshed.cli.main import run
from trainshed.config.overrides import write

# Nine frames at 16 fps: a usable clip lasts more than 0.5 s, and at most 2.8 s.
SMALL = ["data=video", "data.num_frames=9", "data.max_height=32", "data.max_width=48"]
STEP = 4  # grey levels from one frame to the next


def counting(count, first=0, height=32, width=48):
    """Grey frames that show their own number."""
    return [np.full((height, width, 3), STEP * (first + i) % 256, np.uint8) for i in range(count)]


def numbers(frames):
    return np.round(frames.mean(axis=(1, 2, 3)) / STEP).astype(int).tolist()


def write_video(path, frames, fps=16, milliseconds=None, turn=None, options=None):
    """H.264 with B-frames. `milliseconds` are the times of a variable frame rate."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=options) as container:
        stream = container.add_stream("libx264", fps, {"crf": "4", "bf": "2", "threads": "1"})
        stream.height, stream.width = frames[0].shape[:2]
        if milliseconds:
            stream.codec_context.time_base = Fraction(1, 1000)
        if turn:
            stream.set_display_rotation(*turn)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = milliseconds[index] if milliseconds else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_collection(folder, count):
    """Clip `i` starts at frame number `i`. Every fifth is too short."""
    entries = [{"path": f"clip{i}.mp4", "cap": [f"number {i}"]} for i in range(count)]
    for i, entry in enumerate(entries):
        write_video(folder / "videos" / entry["path"], counting(4 if i % 5 == 4 else 10, first=i))
    (folder / "videos2caption.json").write_text(json.dumps(entries))
    return folder


def ffmpeg(*words):
    """The system's own build, which shares no code of ours and no library with PyAV."""
    command = ["ffmpeg", "-nostdin", "-v", "fatal", "-threads", "1", *map(str, words)]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def decoded_by_ffmpeg(path, count, height, width):
    """ffmpeg turns the frames by itself. `up` takes the frame that is on screen at each time."""
    filters = (
        "setpts=PTS-STARTPTS,fps=16:round=up,"
        f"scale=w='max({width},round({height}*dar))':h='max({height},round({width}/dar))'"
        ":in_h_chr_pos=0:in_v_chr_pos=128"  # H.264's place for chroma, which ffmpeg 5 ignores
        ":flags=bicubic+accurate_rnd+full_chroma_int,format=rgb24,"
        f"crop={width}:{height}:'floor((iw-ow)/2)':'floor((ih-oh)/2)'"
    )
    raw = ffmpeg("-i", path, "-an", "-vf", filters, "-frames:v", count, "-f", "rawvideo", "-")
    return np.frombuffer(raw, np.uint8).reshape(count, height, width, 3)


def distance(ours, theirs):
    """The mean absolute difference of the frame that differs most, in levels of 255."""
    return max(np.abs(a.astype(np.int16) - b).mean() for a, b in zip(ours, theirs, strict=True))


def preprocess(folder, *words):
    """In this process. Returns the exit code."""
    return run(["preprocess", *SMALL, *HERE, f"run_dir={write(folder)}", *words])


def shard_files(folder):
    return sorted((folder / "shards").glob("*.parquet"))


def shard_bytes(folder):
    return {file.name: file.read_bytes() for file in (folder / "shards").iterdir()}


def rows(folder):
    return [row for file in shard_files(folder) for row in pq.read_table(file).to_pylist()]


def array(row, name):
    return np.frombuffer(row[f"{name}_bytes"], row[f"{name}_dtype"]).reshape(row[f"{name}_shape"])


def skipped(folder):
    with (folder / "skipped.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
