"""The keys of conf/data/video.yaml, which says what each means."""

from fractions import Fraction
from typing import Literal, Self

from pydantic import Field, model_validator

from trainshed.config.parts import Settings
from trainshed.config.schema import Count
from trainshed.files.text import EncodingName

CLIP_BYTES = 1 << 30  # a clip is one value of a column, and Parquet's pages end at 2 GiB


class VideoSettings(Settings):
    path: str | None = Field(None, min_length=1)
    list_path: str | None = Field(None, min_length=1)
    encoding: EncodingName | None = None
    train_fps: float = Field(16, ge=0.01, le=240)
    num_frames: Count = 77
    max_height: Count = Field(480, le=8192)
    max_width: Count = Field(832, le=8192)
    video_length_tolerance_range: float = Field(5, ge=1, le=1e9)
    model_path: str | None = Field(None, min_length=1)
    workload_type: Literal["t2v", "i2v"] = "t2v"
    samples_per_file: Count = 8
    flush_frequency: Count = 8

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.list_path and not self.path:
            raise ValueError("list_path needs data.path, the folder that holds the clips.")
        if (size := 3 * self.num_frames * self.max_height * self.max_width) > CLIP_BYTES:
            raise ValueError(
                f"a clip would take {size >> 20:,} MB, and the limit is {CLIP_BYTES >> 20:,} MB. "
                "Lower num_frames, max_height or max_width."
            )
        return self

    @property
    def interval(self) -> Fraction:
        """Seconds from one kept frame to the next."""
        return 1 / Fraction(self.train_fps).limit_denominator(1001)

    @property
    def seconds(self) -> Fraction:
        """The length of a processed clip."""
        return self.num_frames * self.interval
