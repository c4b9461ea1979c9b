"""Measurements of one model against the batch size, and the sizes that follow from them."""

from collections.abc import Sequence

from pydantic import BaseModel

from trainshed.config.schema import BatchSizes, Precision

# A larger batch must be this much faster to count: timings are no finer, and it costs memory.
GAIN = 1.05
ROOM = 0.9  # of the memory that was free; batches differ, and validation needs some too


class Measurement(BaseModel, frozen=True):
    batch_size: int
    samples_per_second: float
    precision: Precision  # on a CPU, `auto` depends on the size
    peak_mib: int  # of the card, or of the process on a CPU
    room_mib: int  # the most that it could have had


def best(found: Sequence[Measurement]) -> Measurement:
    """The smallest size that is about as fast as any that fits with room to spare."""
    fitting = [each for each in found if each.peak_mib <= ROOM * each.room_mib] or found[:1]
    fastest = max(each.samples_per_second for each in fitting)
    return next(each for each in fitting if each.samples_per_second * GAIN >= fastest)


def sizes_from(found: Sequence[Measurement], usual: int) -> BatchSizes:
    """The batch never falls below the model's usual one; micro-batches give the same speed."""
    size = best(found).batch_size
    return BatchSizes(batch_size=max(size, usual), micro_batch_size=size)
