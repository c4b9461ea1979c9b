"""BLEU, the baselines, and what the verdict claims."""

import numpy as np
import pytest
from sacrebleu.metrics import BLEU

from tests.support.captions import prepared, write_table
from trainshed.workloads.captioning import verdict
from trainshed.workloads.captioning.results import derangement
from trainshed.workloads.captioning.verdict import SHUFFLED, CaptionComparison, Matches, gain


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(verdict, "RESAMPLES", 200)


def system(images, skill, seed):
    """Each of an image's eight words is right with the chance `skill`."""
    right = np.random.default_rng(seed).random((images, 8)) < skill
    captions = np.where(right, list("abcdefgh"), "x").tolist()
    return Matches.of(captions, [[list("abcdefgh")]] * images)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_bleu_is_sacrebleus_corpus_score(order):
    draws = np.random.default_rng(0)

    def caption():
        return draws.choice(list("abcd"), draws.integers(1, 9)).tolist()

    captions = [caption() for _ in range(40)]
    references = [[caption() for _ in range(1 + image % 3)] for image in range(40)]
    streams = [[" ".join(r[k]) if k < len(r) else None for r in references] for k in range(3)]
    expected = BLEU(max_ngram_order=order).corpus_score(list(map(" ".join, captions)), streams)
    assert Matches.of(captions, references).bleu(order) == pytest.approx(expected.score)


def test_equal_systems_are_seldom_told_apart():
    counts = system(8000, 0.6, seed=0).counts.reshape(100, 2, 40, -1)
    gains = [gain(Matches(ours), Matches(theirs), 4, np.arange(40)) for ours, theirs in counts]
    assert 1 <= sum(each.is_positive or each.is_negative for each in gains) <= 12


def test_copies_do_not_narrow_the_interval():
    ours, theirs = system(40, 0.7, 0), system(40, 0.6, 1)
    repeated = (Matches(np.tile(each.counts, (9, 1))) for each in (ours, theirs))
    once, nine = gain(ours, theirs, 2, np.arange(40)), gain(*repeated, 2, np.tile(np.arange(40), 9))
    assert nine == pytest.approx(once)


@pytest.mark.parametrize(
    ("images", "common", "nearest", "outcome", "words"),
    [
        (60, 0.2, 0.4, "better", "beats the nearest image's caption on 60 test images"),
        (60, 0.2, 0.7, "no_evidence", "is level with the nearest"),
        (60, 0.7, 0.4, "no_evidence", "is level with the most common"),
        (60, 0.95, 0.4, "worse", "is worse than the most common"),
        (29, 0.2, 0.2, "too_short", "it takes 30 test images, and there are 29"),
    ],
)
def test_an_edge_must_hold_against_both_baselines(images, common, nearest, outcome, words):
    skills = {"most_common": common, "nearest_image": nearest, SHUFFLED: 0.7}
    theirs = {name: system(images, skill, 0) for name, skill in skills.items()}
    contest = CaptionComparison(
        "m", 4, system(images, 0.7, 0), theirs, "nearest_image", np.arange(images)
    )
    assert contest.outcome == outcome
    assert words in contest.sentence()
    assert not contest.on_shuffling().startswith("The model uses")


@pytest.mark.parametrize("count", [2, 3, 50])
def test_no_image_is_shuffled_onto_itself(count):
    others = derangement(count)
    assert sorted(others) == list(range(count))
    assert (others != np.arange(count)).all()


def test_the_baselines_take_their_captions_from_training_images(tmp_path):
    images = {
        "a": ([9, 0, 0], "train", ["zebra", "a brown dog runs", "a dog runs", "the brown dog"]),
        "b": ([0, 9, 0], "train", ["a cat", "a cat", "a cat"]),
        "c": ([0, 0, 9], "train", ["a bird"]),
        "d": ([0, 1, 9], "train", ["a bird"]),
        "e": ([8, 1, 0], "val", ["held out"]),
        "f": ([8, 1, 1], "test", ["held out"]),
        "g": ([1, 8, 0], "test", ["held out"]),
    }
    np.savez(tmp_path / "f.npz", **{name: each[0] for name, each in images.items()})
    rows = [(name, c, split) for name, (_, split, captions) in images.items() for c in captions]
    write_table(tmp_path / "captions.csv", rows, ("image", "caption", "split"))
    data = prepared(tmp_path / "captions.csv", features_path=str(tmp_path / "f.npz"))
    assert verdict.most_common_caption(data) == ["a", "bird"]
    test = data.splits["test"]
    found = zip(test, verdict.nearest_captions(data, test), strict=True)
    named = {data.entries[image].name: " ".join(words) for image, words in found}
    assert named == {"f": "a brown dog runs", "g": "a cat"}
