"""Measurements of one model against the batch size, and the profile that follows from them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from trainshed.config.schema import BatchSizes, Hardware, Precision
from trainshed.errors import UserError
from trainshed.files.atomic import write_atomically
from trainshed.hardware.choice import Choice
from trainshed.hardware.profiles import tier_of

# A larger batch must be this much faster to count: timings are no finer, and it costs memory.
GAIN = 1.05
ROOM = 0.9  # of the memory that was free; batches differ, and validation needs some too
DEFAULTS = {"defaults": ["auto", "_self_"]}  # Hydra's list, at the top of a written profile


class Measurement(BaseModel, frozen=True):
    batch_size: int
    samples_per_second: float
    precision: Precision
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


class ProfileFile:
    """`FOLDER/hardware/NAME.yaml`, about to get one model's sizes. Other models keep theirs."""

    def __init__(self, folder: Path, asked: Hardware, choice: Choice, name: str) -> None:
        self.path = folder / "hardware" / f"{name}.yaml"
        # The card is the one that was found, not the one that was asked for.
        replaced = {"card", "memory_gb", "measured", "share"}
        self.keys = asked.model_dump(exclude_defaults=True, exclude=replaced)
        self.keys |= {"name": name, "tier": "cpu"}
        for gpu in choice.gpus[:1]:
            self.keys |= {"tier": tier_of(gpu.total_mib), "card": gpu.name}
        self.measured: dict[str, Any] = {}

    def make_way(self, model: str, *, force: bool) -> None:
        """Refuse to lose anything that the file holds, unless forced."""
        if not self.path.exists():
            return
        tree, problem = None, "exists, with other settings"
        with suppress(yaml.YAMLError):
            tree = yaml.safe_load(self.path.read_bytes())
        match tree:
            case {"measured": dict(measured), **keys} if keys | DEFAULTS == self.keys | DEFAULTS:
                self.measured = measured
                problem = f"has sizes for {model} already" if model in measured else ""
        if problem and not force:
            raise UserError(f"{self.path} {problem}. Add --force, or choose another --name.")

    def write(self, model: str, sizes: BatchSizes) -> None:
        measured = self.measured | {model: sizes.model_dump()}
        tree = {**DEFAULTS, **self.keys, "measured": measured}
        text = yaml.safe_dump(tree, sort_keys=False, default_flow_style=None)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path, f"# Batch sizes from `trainshed hardware --measure`.\n{text}")
