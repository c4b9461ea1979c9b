"""The captioning workload: one fit, then the test images beside the baselines."""

import io
import logging
import math
import statistics

import numpy as np
import polars as pl

from trainshed.contract.result import Result
from trainshed.contract.workload import Stage
from trainshed.engine.fit import Fit
from trainshed.engine.job import Job
from trainshed.engine.refit import Refit
from trainshed.files.atomic import write_atomically
from trainshed.report.content import write_sections
from trainshed.workloads.captioning import baselines
from trainshed.workloads.captioning.bleu import ORDERS, Matches
from trainshed.workloads.captioning.dataset import Dataset, Ints, Words
from trainshed.workloads.captioning.decoder import Captioner, Sizes
from trainshed.workloads.captioning.gallery import gallery
from trainshed.workloads.captioning.task import CaptionTask
from trainshed.workloads.captioning.trained import save_model
from trainshed.workloads.captioning.verdict import FEW_TRAINING_IMAGES, SHUFFLED, Contest
from trainshed.workloads.captioning.words import sentence_of

logger = logging.getLogger(__name__)

_LEGEND = (
    "BLEU runs from 0 to 100, over all of each image's captions; higher is better. Perplexity is "
    f"per token; lower is better. {SHUFFLED} is the model itself, shown another test image."
)


class Captioning:
    def __init__(
        self, network: type[Captioner], config: Captioner.Config, data: Dataset, job: Job
    ) -> None:
        self.config, self.data, self.job = config, data, job
        sizes = self.sizes = Sizes(len(data.vocabulary), *data.stored.shape[1:])
        self.fit = Fit(lambda job: CaptionTask(job, network(config, sizes), data))
        self.refit = Refit(
            lambda job: CaptionTask(job, network(config, sizes), data, on_all_images=True),
            scored=self.fit,
        )

    def stages(self) -> list[Stage]:
        return [self.fit, self.refit] if self.job.config.refit else [self.fit]

    def evaluate(self) -> Result:
        job, data, task = self.job, self.data, self.fit.task
        assert task.state.best_loss is not None
        kept = self.refit.task if job.config.refit else task
        save_model(job, kept.network, self.config, self.sizes, data)
        logger.info("Captioning the test images with the best epoch, %d.", task.state.best_epoch)
        test, others = data.splits["test"], derangement(len(data.splits["test"]))
        ours = task.describe(test, self.config.beam_size)
        on_validation, theirs = self._baselines()
        theirs[SHUFFLED] = [ours[other] for other in others]
        contest = self._contest(ours, theirs, on_validation)
        self._write_predictions(ours, theirs)
        write_sections(job.run, [gallery(data, ours, theirs["nearest_image"])])

        scores = {name: _bleus(matches) for name, matches in contest.theirs.items()}
        scores[SHUFFLED]["test/perplexity"] = task.perplexity(test, test[others])
        loss = task.state.best_loss
        return Result(
            objective=loss,
            metrics={"val/loss": loss, "val/perplexity": math.exp(min(loss, 700))}
            | _bleus(contest.ours)
            | {"test/perplexity": task.perplexity(test, test)},
            baselines=scores,
            verdict=contest.sentence(),
            training=self.fit.training,
            details={
                "outcome": contest.outcome,
                "opponent": contest.opponent,
                "notes": [contest.on_shuffling(), *self._cautions()],
                "legend": _LEGEND,
                "scored_on": data.scored_on,
                "bleu_order": contest.order,
                "gains": {name: gain._asdict() for name, gain in contest.gains.items()},
            },
        )

    def _baselines(self) -> tuple[dict[str, list[Words]], dict[str, list[Words]]]:
        """Their captions for the validation images, and for the test images."""
        val, test = self.data.splits["val"], self.data.splits["test"]
        both = np.concatenate([val, test])
        captions = {
            "most_common": [baselines.most_common(self.data)] * len(both),
            "nearest_image": baselines.nearest(self.data, both),
        }
        return (
            {name: each[: len(val)] for name, each in captions.items()},
            {name: each[len(val) :] for name, each in captions.items()},
        )

    def _contest(
        self,
        ours: list[Words],
        theirs: dict[str, list[Words]],
        on_validation: dict[str, list[Words]],
    ) -> Contest:
        data, model = self.data, self.job.config.model
        assert model
        train, val, test = data.splits.values()
        # Captions of three words hold no 4-gram, so BLEU-4 would be zero for all.
        usual = statistics.median_low(len(words) for image in train for words in data.words[image])
        order = min(usual, ORDERS[-1])
        merits = {name: self._matches(c, val).bleu(order) for name, c in on_validation.items()}
        return Contest(
            model.name,
            order,
            self._matches(ours, test),
            {name: self._matches(captions, test) for name, captions in theirs.items()},
            opponent=max(merits, key=merits.__getitem__),
            groups=data.groups[test],
        )

    def _matches(self, captions: list[Words], images: Ints) -> Matches:
        return Matches.of(captions, [self.data.words[image] for image in images])

    def _cautions(self) -> list[str]:
        data, cautions = self.data, []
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

    def _write_predictions(self, ours: list[Words], theirs: dict[str, list[Words]]) -> None:
        entries = [self.data.entries[image] for image in self.data.splits["test"]]
        frame = pl.DataFrame(
            {
                "image": [entry.name for entry in entries],
                "caption": list(map(sentence_of, ours)),
                "references": [entry.captions for entry in entries],
                **{name: list(map(sentence_of, each)) for name, each in theirs.items()},
            }
        )
        frame.sort("image").write_parquet(content := io.BytesIO())
        write_atomically(self.job.run.predictions, content.getvalue())


def derangement(count: int) -> Ints:
    """For each place, another one at random; a single place can only have itself."""
    order = np.random.default_rng(0).permutation(count)
    return np.roll(order, 1)[np.argsort(order)]


def _bleus(matches: Matches) -> dict[str, float]:
    return {f"test/bleu{order}": matches.bleu(order) for order in ORDERS}
