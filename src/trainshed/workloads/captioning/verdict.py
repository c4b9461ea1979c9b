"""Whether the captions beat the baselines, and whether the model looks at the image at all."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trainshed.report.content import Outcome
from trainshed.report.significance import Estimate, p_text
from trainshed.workloads.captioning.bleu import Matches, gain
from trainshed.workloads.captioning.dataset import Ints

NAMES = {"most_common": "the most common caption", "nearest_image": "the nearest image's caption"}
SHUFFLED = "shuffled_images"
LEAST_IMAGES, FEW_TRAINING_IMAGES = 30, 2000


@dataclass(frozen=True)
class Contest:
    model: str
    order: int  # of the BLEU that decides
    ours: Matches
    theirs: dict[str, Matches]  # the baselines, and the model on shuffled images
    opponent: str  # the better baseline on validation
    groups: Ints

    @cached_property
    def gains(self) -> dict[str, Estimate]:
        return {n: gain(self.ours, m, self.order, self.groups) for n, m in self.theirs.items()}

    @property
    def images(self) -> int:
        return len(np.unique(self.groups))

    @property
    def decider(self) -> str:
        """An edge must hold against both baselines, so the one that denies it is named."""
        ranked = sorted(NAMES, key=lambda name: name != self.opponent)
        ahead = [name for name in ranked if self.gains[name].is_negative]
        level = [name for name in ranked if not self.gains[name].is_positive]
        return (ahead or level or ranked)[0]

    @property
    def outcome(self) -> Outcome:
        if self.images < LEAST_IMAGES:
            return "too_short"
        decided = self.gains[self.decider]
        return (
            "better" if decided.is_positive else "worse" if decided.is_negative else "no_evidence"
        )

    def sentence(self) -> str:
        name = self.decider
        scores = (
            f"BLEU-{self.order} {self.ours.bleu(self.order):.1f} against "
            f"{self.theirs[name].bleu(self.order):.1f}"
        )
        if self.outcome == "too_short":
            return (
                f"No verdict: it takes {LEAST_IMAGES} test images, and there are {self.images}. "
                f"The model has {scores} for {NAMES[name]}."
            )
        verb = {"better": "beats", "worse": "is worse than"}.get(self.outcome, "is level with")
        return (
            f"Model {self.model} {verb} {NAMES[name]} on {self.images:,} test images: {scores} "
            f"({_interval(self.gains[name])})."
        )

    def on_shuffling(self) -> str:
        lost = self.gains[SHUFFLED]
        change = f"BLEU-{self.order} is {self.theirs[SHUFFLED].bleu(self.order):.1f}"
        if self.images < LEAST_IMAGES:
            return f"With the test images shuffled, {change}."
        finding = "The model uses" if lost.is_positive else "No evidence that the model uses"
        return f"{finding} the image: with the test images shuffled, {change} ({_interval(lost)})."


def _interval(estimate: Estimate) -> str:
    return (
        f"{estimate.mean:+.1f}, 95% interval {estimate.low:+.1f} to {estimate.high:+.1f}, "
        f"{p_text(estimate.p_value)}"
    )
