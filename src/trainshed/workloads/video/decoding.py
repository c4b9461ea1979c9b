"""Which frames of a file make a clip. Times come from the packets, since headers lie."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import dropwhile
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from numpy.typing import NDArray

from trainshed.workloads.video.clips import Reason, Skip
from trainshed.workloads.video.framing import Framing
from trainshed.workloads.video.settings import VideoSettings

MILLISECOND = Fraction(1, 1000)
LONGEST_ASPECT = 20


class Decoded(NamedTuple):
    frames: NDArray[np.uint8]  # [time, height, width, RGB]
    notes: list[str]  # what a user may not expect of this clip


class _Unusable(Exception):
    def __init__(self, reason: Reason, detail: str) -> None:
        self.skip = Skip(reason, detail)


def screen(path: str, settings: VideoSettings) -> Skip | None:
    """What speaks against a file, as far as that shows without decoding it."""
    longest = settings.seconds * Fraction(settings.video_length_tolerance_range)
    try:
        with _opened(path) as (container, stream):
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
        with _opened(path) as (container, stream):
            stream.thread_type, stream.thread_count = "AUTO", threads
            return _resampled(container, stream, settings, threads)
    except _Unusable as error:
        return error.skip


@contextmanager
def _opened(path: str) -> Iterator[tuple[InputContainer, av.VideoStream]]:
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
            time = (end or Fraction()) if stamp is None else stamp * _tick(stream)
            first = time if first is None else min(first, time)
            if last is None or time >= last:
                last, end = time, time + _lasting(packet.duration, stream)
            if last - first > enough + 1:
                break
    if first is None or end is None:
        raise _Unusable("broken", "its video stream holds no frames")
    return end - first


def _stated_length(container: InputContainer, stream: av.VideoStream) -> float:
    if stream.duration:
        return float(stream.duration * _tick(stream))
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


def _resampled(
    container: InputContainer, stream: av.VideoStream, settings: VideoSettings, threads: int
) -> Decoded:
    shape = (settings.num_frames, settings.max_height, settings.max_width, 3)
    frames, count, repeats = np.empty(shape, np.uint8), 0, False
    framing, until = None, Fraction()
    for frame, until in _on_screen(container, stream):
        if not 1 / LONGEST_ASPECT <= frame.width / frame.height <= LONGEST_ASPECT:
            raise _Unusable("broken", f"its frames are {frame.width} by {frame.height} pixels")
        framing = framing or Framing(frame, stream, shape[1], shape[2], threads)
        due = min(-(-(until - _rounding(until, stream)) // settings.interval), len(frames))
        if due > count:
            frames[count:due] = framing.fit(frame)
            count, repeats = due, repeats or due - count > 1
        if count == len(frames):
            return Decoded(frames, framing.notes + ["frames repeated"] * repeats)
    raise _Unusable(*_too_short(until, _stated_length(container, stream), settings))


def _on_screen(
    container: InputContainer, stream: av.VideoStream
) -> Iterator[tuple[av.VideoFrame, Fraction]]:
    """Each frame, with the time from the start at which the next one replaces it."""
    shown, start, since = None, Fraction(), Fraction()
    # AVI stores only the order of decoding, and the presentation times made up for it are not it.
    by_dts = container.format.name == "avi"
    try:
        for frame in _frames(container, stream):
            stamp = frame.dts if by_dts else frame.pts
            if shown is None:
                start = (stamp or 0) * _tick(stream)
            else:
                time = None if stamp is None else stamp * _tick(stream) - start
                if time is None or time < since:
                    time = since + _lasting(shown.duration, stream)
                yield shown, (since := time)
            if frame.is_corrupt:  # the decoder painted over it, and a model would learn the smear
                raise _Unusable("broken", f"damaged after {float(since):.2f} s")
            shown = frame
    except av.FFmpegError as error:
        raise _Unusable("broken", f"damaged after {float(since):.2f} s: {error.strerror}") from None
    if shown is not None:
        yield shown, since + _lasting(shown.duration, stream)


def _frames(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """A recording that starts in mid-stream shows nothing until its first key frame."""
    for packet in dropwhile(lambda packet: not packet.is_keyframe, container.demux(stream)):
        yield from stream.decode(packet)


def _tick(stream: av.VideoStream) -> Fraction:
    return Fraction(stream.time_base or MILLISECOND)


def _lasting(ticks: int | None, stream: av.VideoStream) -> Fraction:
    return ticks * _tick(stream) if ticks else 1 / Fraction(stream.guessed_rate or 25)


def _rounding(time: Fraction, stream: av.VideoStream) -> Fraction:
    """How late a stamp may be. Matroska has 63 ms for 62.5, and a copy into MP4 keeps that."""
    tick = _tick(stream)
    clock = tick if tick <= Fraction(1, 600) else Fraction()  # a coarser one counts frames
    return max(clock, MILLISECOND * (time % MILLISECOND == 0)) / 2
