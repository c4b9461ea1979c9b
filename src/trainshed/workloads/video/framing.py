"""A decoded frame as a player shows it, scaled to cover the target size and cut to its centre."""

from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorTrc, Interpolation, VideoReformatter
from numpy.typing import NDArray

# Without the three options, colours are off by a level or two, and differ between processors.
SCALING = (
    Interpolation.BICUBIC
    | Interpolation.ACCURATE_RND
    | Interpolation.FULL_CHR_H_INT
    | Interpolation.BITEXACT
)
HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)


class Turn(NamedTuple):
    """A quarter turn or a mirroring: swap the axes or not, then walk each in this direction."""

    swap: bool = False
    down: int = 1
    across: int = 1

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Turn":
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        # The pixel at (x, y) is shown at (a x + c y, b x + d y).
        (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
        swap = abs(b) > abs(a)
        down, across = (b, c) if swap else (d, a)
        return cls(swap, -1 if down < 0 else 1, -1 if across < 0 else 1)


class Framing:
    """For the frames of one stream. Their size may change on the way."""

    def __init__(
        self, first: av.VideoFrame, stream: av.VideoStream, height: int, width: int, threads: int
    ) -> None:
        self._turn, self._threads, self._scaler = Turn.of(first), threads, VideoReformatter()
        self._height, self._width = (width, height) if self._turn.swap else (height, width)
        pixel = Fraction(stream.sample_aspect_ratio or 1)
        self._pixel = pixel if 1 / 8 <= pixel <= 8 else Fraction(1)  # beyond that it is nonsense
        noted = {
            "enlarged": self._cover(first)[0] > first.height,
            "turned or mirrored": self._turn != Turn(),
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
