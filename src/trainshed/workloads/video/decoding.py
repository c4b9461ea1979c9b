"""From a video file to a clip's frames, as a player would show them.

Times come from the packets, because a header's length and frame count are often wrong.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import dropwhile
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import ColorTrc, Interpolation, VideoReformatter
from numpy.typing import NDArray

from trainshed.workloads.video.clips import Reason, Skip
from trainshed.workloads.video.settings import VideoSettings

MILLISECOND = Fraction(1, 1000)
LONGEST_ASPECT = 20
# Without the three options, colours are off by a level or two, and differ between processors.
SCALING = (
    Interpolation.BICUBIC
    | Interpolation.ACCURATE_RND
    | Interpolation.FULL_CHR_H_INT
    | Interpolation.BITEXACT
)
HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)


class Decoded(NamedTuple):
    frames: NDArray[np.uint8]  # [time, height, width, RGB]
    notes: list[str]  # what a user may not expect of this clip


class _Unusable(Exception):
    def __init__(self, reason: Reason, detail: str) -> None:
        self.skip = Skip(reason, detail)


def screen(path: str, settings: VideoSettings) -> Skip | None:
    """The reason to skip a file, if its packets show one. Nothing is decoded."""
    longest = settings.seconds * Fraction(settings.video_length_tolerance_range)
    try:
        with _open_video(path) as (container, stream):
            seconds, stated = _length(container, stream, longest), _stated_length(container, stream)
    except _Unusable as error:
        return error.skip
    if seconds > longest + MILLISECOND:
        length = f"{stated:.2f} s" if stated > longest else "longer than its header says"
        return Skip("too long", f"{length}; the limit is {float(longest):.2f} s")
    if seconds <= settings.seconds - settings.interval:
        return _too_short(seconds, stated, settings)
    return None


def decode(path: str, settings: VideoSettings, threads: int = 1) -> Decoded | Skip:
    """Frame `i` of the clip is the one on screen `i / train_fps` seconds after the first."""
    try:
        with _open_video(path) as (container, stream):
            stream.thread_type, stream.thread_count = "AUTO", threads
            return _resample(container, stream, settings, threads)
    except _Unusable as error:
        return error.skip


@contextmanager
def _open_video(path: str) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    options = {"protocol_whitelist": "file"}  # a playlist with a video's name may hold URLs
    try:
        with av.open(path, container_options=options, metadata_errors="ignore") as container:
            streams = container.streams.video
            moving = [each for each in streams if not each.disposition & Disposition.attached_pic]
            if not moving:
                raise _Unusable("no video", "the file has no video stream")
            if moving[0].codec_context is None:
                raise _Unusable("broken", "there is no decoder for its codec")
            yield container, moving[0]
    except (av.FFmpegError, OSError) as error:
        raise _Unusable("broken", f"cannot be read: {error.strerror}") from None


def _length(container: InputContainer, stream: av.VideoStream, enough: Fraction) -> Fraction:
    """Seconds of video; a file is read only until they are known to be more than enough."""
    first = last = end = None
    for packet in container.demux(stream):
        if packet.size and not packet.is_discard:  # an edit list hides the discarded ones
            stamp = packet.dts if packet.pts is None else packet.pts
            time = (end or Fraction()) if stamp is None else stamp * _time_base(stream)
            first = time if first is None else min(first, time)
            if last is None or time >= last:
                last, end = time, time + _duration(packet.duration, stream)
            if last - first > enough + 1:
                break
    if first is None or end is None:
        raise _Unusable("broken", "its video stream holds no frames")
    return end - first


def _stated_length(container: InputContainer, stream: av.VideoStream) -> float:
    if stream.duration:
        return float(stream.duration * _time_base(stream))
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


def _too_short(seconds: Fraction, stated: float, settings: VideoSettings) -> Skip:
    if stated > max(settings.seconds, seconds + Fraction(1, 2)):
        return Skip("broken", f"cut short: it ends after {float(seconds):.2f} of {stated:.2f} s")
    frames = min(-(-seconds // settings.interval), settings.num_frames - 1)
    return Skip(
        "too short",
        f"{float(seconds):.2f} s, which is {frames} of {settings.num_frames} frames "
        f"at {settings.train_fps:g} fps",
    )


def _resample(
    container: InputContainer, stream: av.VideoStream, settings: VideoSettings, threads: int
) -> Decoded:
    shape = (settings.num_frames, settings.max_height, settings.max_width, 3)
    frames, count, repeats = np.empty(shape, np.uint8), 0, False
    fitter, until = None, Fraction()
    for frame, until in _timed_frames(container, stream):
        if not 1 / LONGEST_ASPECT <= frame.width / frame.height <= LONGEST_ASPECT:
            raise _Unusable("broken", f"its frames are {frame.width} by {frame.height} pixels")
        fitter = fitter or FrameFitter(frame, stream, shape[1], shape[2], threads)
        due = min(-(-(until - _rounding_error(until, stream)) // settings.interval), len(frames))
        if due > count:
            frames[count:due] = fitter.fit(frame)
            count, repeats = due, repeats or due - count > 1
        if count == len(frames):
            return Decoded(frames, [*fitter.notes, "frames repeated"] if repeats else fitter.notes)
    raise _Unusable(*_too_short(until, _stated_length(container, stream), settings))


def _timed_frames(
    container: InputContainer, stream: av.VideoStream
) -> Iterator[tuple[av.VideoFrame, Fraction]]:
    """Each frame, with the time from the start at which the next one replaces it."""
    shown, start, since = None, Fraction(), Fraction()
    # AVI stores only decoding times. The presentation times that FFmpeg makes up for it are wrong.
    by_dts = container.format.name == "avi"
    try:
        for frame in _frames(container, stream):
            stamp = frame.dts if by_dts else frame.pts
            if shown is None:
                start = (stamp or 0) * _time_base(stream)
            else:
                time = None if stamp is None else stamp * _time_base(stream) - start
                if time is None or time < since:
                    time = since + _duration(shown.duration, stream)
                yield shown, (since := time)
            if frame.is_corrupt:  # the decoder painted over it, and a model would learn the smear
                raise _Unusable("broken", f"damaged after {float(since):.2f} s")
            shown = frame
    except av.FFmpegError as error:
        raise _Unusable("broken", f"damaged after {float(since):.2f} s: {error.strerror}") from None
    if shown is not None:
        yield shown, since + _duration(shown.duration, stream)


def _frames(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """A recording that starts in mid-stream shows nothing until its first key frame."""
    for packet in dropwhile(lambda packet: not packet.is_keyframe, container.demux(stream)):
        yield from stream.decode(packet)


def _time_base(stream: av.VideoStream) -> Fraction:
    return Fraction(stream.time_base or MILLISECOND)


def _duration(ticks: int | None, stream: av.VideoStream) -> Fraction:
    return ticks * _time_base(stream) if ticks else 1 / Fraction(stream.guessed_rate or 25)


def _rounding_error(time: Fraction, stream: av.VideoStream) -> Fraction:
    """How far a stamp may be rounded up. Matroska has 63 ms for 62.5, as has its copy in MP4."""
    tick = _time_base(stream)
    clock = tick if tick <= Fraction(1, 600) else Fraction()  # a coarser one counts frames
    return (max(clock, MILLISECOND) if time % MILLISECOND == 0 else clock) / 2


class Orientation(NamedTuple):
    """A quarter turn or a mirroring: swap the axes or not, then walk each in this direction."""

    swap: bool = False
    down: int = 1
    across: int = 1

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        # The pixel at (x, y) is shown at (a x + c y, b x + d y).
        (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
        swap = abs(b) > abs(a)
        down, across = (b, c) if swap else (d, a)
        return cls(swap, -1 if down < 0 else 1, -1 if across < 0 else 1)


class FrameFitter:
    """Scales a stream's frames, whose size may vary, to cover the target; crops the centre."""

    def __init__(
        self, first: av.VideoFrame, stream: av.VideoStream, height: int, width: int, threads: int
    ) -> None:
        self._turn, self._threads, self._scaler = Orientation.of(first), threads, VideoReformatter()
        self._height, self._width = (width, height) if self._turn.swap else (height, width)
        pixel = Fraction(stream.sample_aspect_ratio or 1)
        self._pixel = pixel if 1 / 8 <= pixel <= 8 else Fraction(1)  # else the tag is corrupt
        noted = {
            "enlarged": self._cover(first)[0] > first.height,
            "turned or mirrored": self._turn != Orientation(),
            "non-square pixels": self._pixel != 1,
            "interlaced": first.interlaced_frame,
            "HDR": first.color_trc in HDR,
        }
        self.notes = [note for note, applies in noted.items() if applies]

    def fit(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        """[height, width, RGB]. The scaler follows the frame's own colour matrix and range."""
        height, width = self._cover(frame)
        scaled = self._scaler.reformat(
            frame, width, height, "rgb24", interpolation=SCALING, threads=self._threads
        )
        pixels, turn = np.asarray(scaled.to_ndarray(), np.uint8), self._turn
        rows, columns = (self._width, self._height) if turn.swap else (self._height, self._width)
        pixels = (pixels.swapaxes(0, 1) if turn.swap else pixels)[:: turn.down, :: turn.across]
        top, left = (pixels.shape[0] - rows) // 2, (pixels.shape[1] - columns) // 2
        return pixels[top : top + rows, left : left + columns]

    def _cover(self, frame: av.VideoFrame) -> tuple[int, int]:
        """The least height and width, before the turn, that cover the target with square pixels."""
        aspect = frame.width * self._pixel / frame.height
        return (
            max(self._height, round(self._width / aspect)),
            max(self._width, round(self._height * aspect)),
        )
