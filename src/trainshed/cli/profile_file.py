"""The YAML that `trainshed hardware --measure` writes."""

from pathlib import Path
from typing import Any

import yaml

from trainshed.config.schema import BatchSizes, Hardware
from trainshed.errors import UserError
from trainshed.files.atomic import write_atomically
from trainshed.hardware.choice import Choice
from trainshed.hardware.profiles import tier_of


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
        keys = _read(self.path)
        measured = keys.pop("measured", None)
        if isinstance(measured, dict) and keys == self.keys:
            self.measured = measured
            problem = f"has sizes for {model} already" if model in measured else None
        else:
            problem = "exists, with other settings"
        if problem and not force:
            raise UserError(f"{self.path} {problem}. Add --force, or choose another --name.")

    def write(self, model: str, sizes: BatchSizes) -> None:
        measured = self.measured | {model: sizes.model_dump()}
        tree = {"defaults": ["auto", "_self_"], **self.keys, "measured": measured}
        text = yaml.safe_dump(tree, sort_keys=False, default_flow_style=None)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path, f"# Batch sizes from `trainshed hardware --measure`.\n{text}")


def _read(path: Path) -> dict[str, Any]:
    try:
        tree = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError:
        return {}
    return {k: v for k, v in tree.items() if k != "defaults"} if isinstance(tree, dict) else {}
