"""Which images train, validate and test. Copies of one picture go together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trainshed.errors import UserError
from trainshed.workloads.captioning.collection import SPLITS, Entry, Split, counted, some

FRACTIONS = (0.8, 0.1, 0.1)
Group = list[int]


def assign(
    entries: Sequence[Entry],
    labels: Sequence[int],
    fractions: Sequence[float] | None,
    warnings: list[str],
) -> tuple[dict[Split, list[int]], str]:
    """Each split's images, and how they were chosen.

    `entries` are in the order of their digests, which is random and the same on every machine.
    """
    by_label: dict[int, Group] = defaultdict(list)
    for index, label in enumerate(labels):
        by_label[label].append(index)
    groups, given = list(by_label.values()), {entry.split for entry in entries}
    if None in given and "train" not in given:  # captions.csv beside captions_test.csv
        entries = [replace(entry, split=entry.split or "train") for entry in entries]
        given = {entry.split for entry in entries}
    if not fractions and "train" in given and given & {"val", "test"}:
        parts, how = _as_given(entries, groups, warnings)
    else:
        parts, how = _divided(groups, fractions or FRACTIONS), "by image"
        if not fractions and len(given) > 1:
            warnings.append(
                "The data's own splits are not used, since they must name train, and val or test. "
                "All images were divided afresh."
            )
    if not all(parts):
        raise UserError(
            f"{counted(len(groups), 'distinct image')} cannot fill three splits ({how}). Add "
            "images, or divide them afresh with data.split=[0.8,0.1,0.1]."
        )
    images = (sorted(index for group in part for index in group) for part in parts)
    return dict(zip(SPLITS, images, strict=True)), how


def _divided(groups: list[Group], fractions: Sequence[float]) -> list[list[Group]]:
    """Each part gets a group, if there are enough."""
    ends = np.rint(np.cumsum(fractions) / sum(fractions) * len(groups)).astype(int).tolist()
    parts, start = [], 0
    for index, end in enumerate(ends):
        end = max(start + 1, min(end, len(groups) - (len(ends) - 1 - index)))
        parts.append(groups[start:end])
        start = end
    return parts


def _as_given(
    entries: Sequence[Entry], groups: list[Group], warnings: list[str]
) -> tuple[list[list[Group]], str]:
    parts: dict[Split | None, list[Group]] = defaultdict(list)
    moved = []
    for group in groups:
        split = earliest([entries[index].split for index in group])
        parts[split].append(group)
        moved += [entries[i].name for i in group if entries[i].split not in (split, None)]
    if moved:
        warnings.append(moved_warning(moved))
    if unlisted := sorted(entries[index].name for group in parts[None] for index in group):
        warnings.append(
            f"Left out {counted(len(unlisted), 'image')}, in none of the data's own splits: "
            f"{some(unlisted)}. data.split=[0.8,0.1,0.1] uses them all."
        )
    train, val, test = (parts[split] for split in SPLITS)
    if not test:
        return [train, *_divided(val, (1, 1))], "the data's own, with half of validation as test"
    if not val:
        return [*_divided(train, (9, 1)), test], "the data's own, with a tenth of train to validate"
    return [train, val, test], "the data's own"


def earliest(splits: Sequence[Split | None]) -> Split | None:
    """What the model may have seen cannot test it."""
    return next((split for split in SPLITS if split in splits), None)


def moved_warning(names: list[str]) -> str:
    return (
        f"Moved {counted(len(names), 'image')} to the earlier split of a copy: "
        f"{some(sorted(names))}."
    )
