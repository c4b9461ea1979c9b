"""`trainshed evaluate` for a language model. The n-gram is counted from its training text."""

from dataclasses import replace

from trainshed.config.validation import validate
from trainshed.contract.evaluation import PreparedTest, Request
from trainshed.contract.result import Result
from trainshed.errors import UserError
from trainshed.runs.directory import RunDir
from trainshed.runs.paths import cache_folder
from trainshed.runs.provenance import Data
from trainshed.workloads.language.corpus import Corpus, CorpusSource, stream_of
from trainshed.workloads.language.generating import TextGenerator
from trainshed.workloads.language.results import conclude
from trainshed.workloads.language.scoring import Limits, TextScores, score
from trainshed.workloads.loading import training_data

_ROWS_AT_ONCE = 32


def prepare_test(request: Request, generator: TextGenerator) -> PreparedTest:
    corpus: Corpus = training_data(request)
    before, new_text = request.tested, None
    data = Data(fingerprint=corpus.fingerprint, summary=corpus.summary, warnings=[])
    if changed := request.changed:
        unnamed: dict[str, object] = {"sources": {}} if "path" in changed else {}
        told = validate(CorpusSource.Config, request.config.data.settings | unnamed, "data")
        folder, index = CorpusSource(told).as_test(corpus.tokenizer.merges, cache_folder())
        new_text = {name: stream_of(folder, index, name, "test") for name in index.sources}
        summary = {f"bytes_of_{name}": each.bytes["test"] for name, each in index.sources.items()}
        data = Data(fingerprint=index.fingerprint, summary=summary, warnings=index.warnings)
    steps = before.training.steps if before.training else 0
    limits = Limits.of(request.config, corpus, int(request.config.batch_size), steps)

    def judge(run: RunDir) -> Result:
        scores = score(corpus, generator.network, limits, _ROWS_AT_ONCE, new_text)
        scores, said = _without_copies(scores) if new_text else (scores, [])
        val_loss = before.metrics["val/loss"]
        result = conclude(run, request.name, scores, corpus, generator, None, val_loss)
        result.details["notes"][:0] = said
        return result

    return PreparedTest(data, judge)


def _without_copies(scores: TextScores) -> tuple[TextScores, list[str]]:
    """New files may repeat the training text, as when a folder has grown."""
    whole = sum(int(each.bytes.sum()) for each in scores.test)
    for excerpt in scores.test:
        excerpt.keep(excerpt.copied <= excerpt.bytes / 2)
    if not (test := [each for each in scores.test if len(each.firsts)]):
        raise UserError("All of this text is in the model's training text. Give other text.")
    left_out = 1 - sum(int(each.bytes.sum()) for each in test) / whole
    said = [f"{left_out:.1%} of this text is in the training text, and was left out."]
    return replace(scores, test=test), said if left_out else []
