"""Images with their captions, as the user's files list them."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from trainshed.workloads.captioning.images import Picture

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
_SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}


@dataclass
class Entry:
    name: str
    captions: list[str]
    split: Split | None = None  # where the data comes with splits
    picture: Picture | None = None  # ready-made features need none


@dataclass(frozen=True)
class Collection:
    entries: list[Entry]
    origin: str  # for people
    warnings: list[str]
    synthetic: bool = False


def split_named_in(text: str) -> Split | None:
    """As in captions_val2017 or Flickr_8k.trainImages."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)
    named = {_SPLIT_WORDS[word] for word in map(str.lower, words) if word in _SPLIT_WORDS}
    return named.pop() if len(named) == 1 else None


@dataclass
class LeftOut:
    """The images that could not be used, by reason."""

    names: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, name: str, reason: str) -> None:
        self.names[reason].append(name)

    @property
    def warnings(self) -> list[str]:
        return [
            f"Left out {counted(len(names), 'image')}, {reason}: {some(names)}."
            for reason, names in self.names.items()
        ]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: list[str], most: int = 5) -> str:
    shown = ", ".join("".join(filter(str.isprintable, name[:100])) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
