"""Whether the model needs fewer bits than the n-gram, in words."""

import math

import numpy as np

from trainshed.report.content import Outcome
from trainshed.report.significance import LEAST_STRETCHES, Estimate, mean_of, p_text
from trainshed.workloads.language.corpus import Corpus
from trainshed.workloads.language.scoring import (
    COPY_DOUBLINGS,
    Excerpt,
    Scores,
    bits_per_byte,
)
from trainshed.workloads.language.tokens import BOUNDARY

_MUCH_COPIED = 0.05


def saving(excerpts: list[Excerpt]) -> Estimate:
    """The share of the n-gram's bits that the model saves.

    Stretches of one document are alike, so the test spans the usual length of a document.
    """
    saved = np.concatenate([(each.ngram - each.model) * each.scale for each in excerpts])
    documents = sum(1 + int((each.rows(0)[0] == BOUNDARY).sum()) for each in excerpts)
    span = max(1, min(len(saved) // documents, len(saved) // LEAST_STRETCHES))
    needed = sum(each.ngram.sum() * each.scale for each in excerpts)
    return mean_of(saved, span).over(needed / len(saved))


def outcome_of(estimate: Estimate) -> Outcome:
    if math.isnan(estimate.low):
        return "too_short"
    return "better" if estimate.is_positive else "worse" if estimate.is_negative else "no_evidence"


def interval(estimate: Estimate) -> str:
    return "-" if math.isnan(estimate.low) else f"{estimate.low:+.1%} to {estimate.high:+.1%}"


def verdict(name: str, scores: Scores) -> str:
    estimate, opponent = saving(scores.test), f"the {scores.order}-gram"
    ours, theirs = bits_per_byte(scores.test), bits_per_byte(scores.test, of_ngram=True)
    figures = f"{ours:.3f} bits per byte against {theirs:.3f}"
    if (outcome := outcome_of(estimate)) == "too_short":
        return f"Too little test text to tell {name} from {opponent}: {figures}."
    finding = {
        "better": f"{name} beats {opponent}",
        "worse": f"{name} is worse than {opponent}",
        "no_evidence": f"There is no evidence that {name} beats {opponent}",
    }[outcome]
    return (
        f"{finding} on held-out text: {figures}, a saving of {estimate.mean:+.1%} "
        f"(95% interval {interval(estimate)}, {p_text(estimate.p_value)})."
    )


def notes(scores: Scores, corpus: Corpus) -> list[str]:
    """What the verdict would hide."""
    found, overall = [], outcome_of(saving(scores.test))
    for excerpt in scores.test:
        name, estimate, size = excerpt.source, saving([excerpt]), int(excerpt.bytes.sum())
        if (outcome := outcome_of(estimate)) != overall:
            detail = "too little text to test" if outcome == "too_short" else interval(estimate)
            found.append(f"On {name} alone the saving is {estimate.mean:+.1%} ({detail}).")
        if (copied := excerpt.copied.sum() / size) > _MUCH_COPIED:
            found.append(
                f"At least {copied:.0%} of the test text of {name} is also in the training text, "
                f"in runs of {2**COPY_DOUBLINGS} tokens or more. New text will cost more bits."
            )
        if excerpt.scale > 1:
            whole = corpus.index.sources[name].bytes["test"]
            found.append(f"{size:,} of the {whole:,} test bytes of {name} were scored.")
    if scores.counted < 1:
        found.append(
            f"The n-gram was counted from {scores.counted:.1%} of the training text; from all of "
            "it, it would be stronger."
        )
    return found
