"""The language workload: one fit, then held-out bits per byte beside an n-gram."""

import logging

from trainshed.contract.result import Result
from trainshed.contract.workload import Stage
from trainshed.engine.fit import Fit
from trainshed.engine.job import Job
from trainshed.report.content import write_sections
from trainshed.workloads.language import verdict
from trainshed.workloads.language.corpus import Corpus
from trainshed.workloads.language.generation import Writer
from trainshed.workloads.language.scoring import Excerpt, bits_per_byte, score
from trainshed.workloads.language.sections import sections
from trainshed.workloads.language.task import NextToken
from trainshed.workloads.language.trained import save_model
from trainshed.workloads.language.transformer import Transformer

logger = logging.getLogger(__name__)

_LEGEND = (
    "Bits needed for each byte of the test text, over all sources and for each; lower is better. "
    "The n-gram has Kneser-Ney smoothing, and the order that did best on validation."
)


class LanguageModelling:
    def __init__(
        self, network: type[Transformer], config: Transformer.Config, corpus: Corpus, job: Job
    ) -> None:
        self.corpus, self.job = corpus, job
        self.fit = Fit(lambda job: NextToken(job, network(config, len(corpus.tokenizer)), corpus))

    def stages(self) -> list[Stage]:
        return [self.fit]

    def evaluate(self) -> Result:
        job, corpus, task = self.job, self.corpus, self.fit.task
        assert job.config.model and task.state.best_loss is not None
        writer = Writer(task.network, corpus.tokenizer, corpus.config.context)
        save_model(job, writer)
        logger.info("Scoring the best epoch, %d, beside an n-gram.", task.state.best_epoch)
        name, scores = job.config.model.name, score(task, corpus)
        write_sections(job.run, sections(name, scores, corpus, writer))
        return Result(
            objective=bits_per_byte(scores.val),
            metrics={"val/loss": task.state.best_loss}
            | _metrics(scores.val)
            | _metrics(scores.test),
            baselines={"ngram": _metrics(scores.test, of_ngram=True)},
            verdict=verdict.verdict(name, scores),
            training=self.fit.training,
            details={
                "outcome": verdict.outcome_of(verdict.saving(scores.test)),
                "notes": verdict.notes(scores, corpus),
                "legend": _LEGEND,
                "scored_on": scores.digest,
                "ngram_order": scores.order,
            },
        )


def _metrics(excerpts: list[Excerpt], *, of_ngram: bool = False) -> dict[str, float]:
    key = f"{excerpts[0].split}/bits_per_byte"
    groups = {key: excerpts} | {f"{key}/{each.source}": [each] for each in excerpts}
    return {name: bits_per_byte(group, of_ngram=of_ngram) for name, group in groups.items()}
