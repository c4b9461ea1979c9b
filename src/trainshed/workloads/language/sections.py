"""The language model's part of the report."""

from trainshed.report.content import Card, Section, Table
from trainshed.workloads.language.corpus import Corpus
from trainshed.workloads.language.generation import Sampling, Writer
from trainshed.workloads.language.scoring import Excerpt, Scores, bits_per_byte
from trainshed.workloads.language.splits import SPLITS
from trainshed.workloads.language.tokens import BOUNDARY, words
from trainshed.workloads.language.verdict import interval, saving

_SOURCES_SHOWN, _PROMPT_TOKENS = 6, 40
_SAMPLING = Sampling(tokens=60)


def sections(name: str, scores: Scores, corpus: Corpus, writer: Writer) -> list[Section]:
    return [_by_source(name, scores), _continuations(scores, writer), _mix(corpus)]


def _by_source(name: str, scores: Scores) -> Section:
    columns = ["source", "bytes scored", name, f"{scores.order}-gram", "saving", "95% interval"]
    return Section(
        name="sources",
        title="Bits per byte of each source",
        text="The saving is the share of the n-gram's bits that the model does without. Copied "
        "text is test text that the training text also holds, word for word and at length.",
        table=Table(columns=[*columns, "copied"], rows=list(map(_scored, scores.test))),
    )


def _scored(excerpt: Excerpt) -> list[str]:
    estimate, size = saving([excerpt]), excerpt.bytes.sum()
    return [
        excerpt.source,
        f"{size:,}",
        f"{bits_per_byte([excerpt]):.3f}",
        f"{bits_per_byte([excerpt], of_ngram=True):.3f}",
        f"{estimate.mean:+.1%}",
        interval(estimate),
        f"{excerpt.copied.sum() / size:.1%}",
    ]


def _continuations(scores: Scores, writer: Writer) -> Section:
    shown = scores.test[:_SOURCES_SHOWN]
    return Section(
        name="continuations",
        title="Continuations",
        text="The prompts lie a third and two thirds of the way through each test split. Each is "
        f"continued once, at temperature {_SAMPLING.temperature}; none was picked for its looks.",
        cards=[_card(excerpt, third, writer) for excerpt in shown for third in (1, 2)],
    )


def _card(excerpt: Excerpt, third: int, writer: Writer) -> Card:
    start = len(excerpt.stream) * third // 3
    tokens = excerpt.stream.read(start, start + _PROMPT_TOKENS).tolist()
    text = writer.tokenizer.decode(ord("\n") if each == BOUNDARY else each for each in tokens)
    prompt = b"".join(words(text)[1:]).decode(errors="ignore")  # the first word may be cut
    texts = [("prompt", prompt), ("continuation", writer.continuation(prompt, _SAMPLING))]
    return Card(title=excerpt.source, texts=texts, verbatim=True)


def _mix(corpus: Corpus) -> Section:
    mix, rows = corpus.mix("train"), []
    windows = dict(zip(corpus.trained_on, zip(mix.counts, mix.sizes, strict=True), strict=True))
    for name, contents in corpus.index.sources.items():
        count, size = windows.get(name, (0, 0))
        tokens = sum(len(corpus.stream(name, split)) for split in SPLITS)
        sizes = [contents.documents, *(contents.bytes[split] for split in SPLITS)]
        density = f"{sum(contents.bytes.values()) / tokens:.2f}"
        shape = [f"{count / len(mix):.1%}", f"{count / (size or 1):.2f}"]
        rows.append([name, *(f"{each:,}" for each in sizes), density, *shape])
    columns = ["source", "documents", *(f"{split} bytes" for split in SPLITS), "bytes a token"]
    table = Table(columns=[*columns, "share of an epoch", "passes an epoch"], rows=rows)
    return Section(name="corpus", title="The corpus", table=table)
