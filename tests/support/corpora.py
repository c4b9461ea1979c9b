"""Generated text, and corpora prepared from it."""

import json
import random

from trainshed.config.validation import validate
from trainshed.workloads.language.corpus import CorpusSource
from trainshed.workloads.language.tokenizer import BOUNDARY

_WORDS = ["the", "cat", "sat", "on", "a", "mat", "and", "café", "dog", "ran", "日本", "far"]


def sentences(count, seed=0):
    """All different, since each has a number."""
    rng = random.Random(seed)
    return [f"{seed}.{i} {' '.join(rng.choices(_WORDS, k=6))}.\n" for i in range(count)]


def write_jsonl(path, texts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return str(path)


def prepared(cache, write=True, **settings):
    defaults = {"path": None, "sources": {}, "column": None, "context": 16, "vocabulary": 280}
    config = validate(CorpusSource.Config, defaults | {"split": [0.8, 0.1, 0.1]} | settings, "data")
    return CorpusSource(config).prepare(cache, write=write)


def passages_of(corpus, name, split):
    stream, found = corpus.stream(name, split), []
    for token in stream.read(0, len(stream)).tolist():
        found += [b""] * (token == BOUNDARY)
        found[-1] += corpus.tokenizer.pieces[token]
    return [passage.decode() for passage in found]
