"""From a model's captions of the test images to a run's result, predictions and gallery."""

import base64
import math
import statistics
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from trainshed.contract.result import Details, Result, Training
from trainshed.report.content import Card, Section, write_sections
from trainshed.runs.directory import RunDir
from trainshed.tables.arrays import Ints
from trainshed.tables.frames import write_parquet
from trainshed.workloads.captioning.dataset import CaptionData, Words, sentence_of
from trainshed.workloads.captioning.images import CaptionedImage, UnusableImage, decode, jpeg_of
from trainshed.workloads.captioning.verdict import (
    FEW_TRAINING_IMAGES,
    ORDERS,
    SHUFFLED,
    CaptionComparison,
    Matches,
    most_common_caption,
    nearest_captions,
)

CARDS, _SIDE, _REFERENCES, _LONGEST_TEXT = 16, 224, 2, 300
_LEGEND = (
    "BLEU runs from 0 to 100, over all of each image's captions; higher is better. Perplexity is "
    f"per token; lower is better. {SHUFFLED} is the model itself, shown another test image."
)


class CaptionDetails(Details):
    bleu_order: int
    gains: dict[str, dict[str, float]]  # an Estimate against each baseline


def conclude(
    run: RunDir,
    model: str,
    data: CaptionData,
    ours: list[Words],
    perplexity: Callable[[Ints, Ints], float],
    training: Training | None,
    val_loss: float,
) -> Result:
    """`perplexity` takes the images whose captions are scored, and the images that are shown."""
    train, val, images = data.splits.values()

    def matches(captions: list[Words], images: Ints) -> Matches:
        return Matches.of(captions, [data.words[image] for image in images])

    # Captions of three words hold no 4-gram, so BLEU-4 would be zero for all.
    usual = statistics.median_low(len(words) for image in train for words in data.words[image])
    order, others = min(usual, ORDERS[-1]), derangement(len(images))
    held_out = {
        "most_common": [most_common_caption(data)] * (len(val) + len(images)),
        "nearest_image": nearest_captions(data, np.concatenate([val, images])),
    }
    opponent = max(held_out, key=lambda name: matches(held_out[name][: len(val)], val).bleu(order))
    theirs = {name: captions[len(val) :] for name, captions in held_out.items()}
    theirs[SHUFFLED] = [ours[other] for other in others]
    matched = {name: matches(captions, images) for name, captions in theirs.items()}
    test = CaptionComparison(
        model, order, matches(ours, images), matched, opponent, data.groups[images]
    )
    _write_predictions(run, data, ours, theirs)
    write_sections(run, [gallery(data, ours, theirs["nearest_image"])])
    scores = {name: _bleus(each) for name, each in matched.items()}
    scores[SHUFFLED]["test/perplexity"] = perplexity(images, images[others])
    validation = {"val/loss": val_loss, "val/perplexity": math.exp(min(val_loss, 700))}
    return Result(
        objective=val_loss,
        metrics=validation | _bleus(test.ours) | {"test/perplexity": perplexity(images, images)},
        baselines=scores,
        verdict=test.sentence(),
        training=training,
        details=CaptionDetails(
            outcome=test.outcome,
            opponent=opponent,
            notes=[test.on_shuffling(), *_cautions(data)],
            legend=_LEGEND,
            scored_on=data.scored_on,
            bleu_order=order,
            gains={name: gain._asdict() for name, gain in test.gains.items()},
        ),
    )


def derangement(count: int) -> Ints:
    """For each place, another one at random; a single place can only have itself."""
    order = np.random.default_rng(0).permutation(count)
    return np.roll(order, 1)[np.argsort(order)]


def _bleus(matches: Matches) -> dict[str, float]:
    return {f"test/bleu{order}": matches.bleu(order) for order in ORDERS}


def _cautions(data: CaptionData) -> list[str]:
    cautions = []
    if data.synthetic:
        cautions.append("The images are synthetic shapes, which say nothing of photographs.")
    elif (count := len(data.splits["train"])) < FEW_TRAINING_IMAGES:
        cautions.append(
            f"With photographs, {count:,} training images test the pipeline, not the quality "
            "of captions."
        )
    known = set(data.vocabulary.words)
    words = [w for image in data.splits["test"] for each in data.words[image] for w in each]
    if (unknown := sum(word not in known for word in words) / len(words)) >= 0.01:
        cautions.append(
            f"{unknown:.0%} of the test captions' words are not in the vocabulary. Perplexity "
            "counts them as one word, which flatters it; BLEU counts them as missed."
        )
    return cautions


def _write_predictions(
    run: RunDir, data: CaptionData, ours: list[Words], theirs: dict[str, list[Words]]
) -> None:
    entries = [data.entries[image] for image in data.splits["test"]]
    columns = {
        "image": [entry.name for entry in entries],
        "caption": list(map(sentence_of, ours)),
        "references": [entry.captions for entry in entries],
        **{name: list(map(sentence_of, each)) for name, each in theirs.items()},
    }
    write_parquet(run.predictions, pl.DataFrame(columns).sort("image"))


def gallery(data: CaptionData, ours: Sequence[Words], nearest: Sequence[Words]) -> Section:
    """The test split is in the order of its digests, so its first images are a fair draw."""
    cards = []
    for place, image in enumerate(data.splits["test"][:CARDS]):
        entry = data.entries[image]
        texts = [("model", sentence_of(ours[place])), ("nearest", sentence_of(nearest[place]))]
        texts += [("reference", caption) for caption in entry.captions[:_REFERENCES]]
        texts = [(label, _shortened(text)) for label, text in texts]
        cards.append(Card(title=_shortened(entry.name), jpeg=_jpeg(entry), texts=texts))
    kind = "synthetic test images" if data.synthetic else "test images"
    distinct = len(set(map(tuple, ours)))
    text = (
        f"{len(cards)} {kind}, drawn without regard to their scores. The model wrote {distinct:,} "
        f"distinct captions for all {len(ours):,}, of {np.mean(list(map(len, ours))):.1f} words on "
        "average; predictions.parquet has them."
    )
    return Section(name="gallery", title="Gallery", text=text, cards=cards)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def _jpeg(entry: CaptionedImage) -> str:
    try:
        image = decode(entry.picture.read()) if entry.picture else None
    except UnusableImage:  # it was moved or changed while the run trained
        return ""
    return base64.b64encode(jpeg_of(image, _SIDE)).decode() if image else ""
