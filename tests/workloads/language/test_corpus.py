import gzip
import hashlib
import json
import random
import shutil
import sys
from collections import Counter
from itertools import islice
from pathlib import Path

import fsspec
import numpy as np
import pytest

from tests.support.corpora import passages_of, prepared, sentences, write_jsonl
from trainshed.errors import UserError
from trainshed.workloads.language import preparation, sample
from trainshed.workloads.language.corpus import PADDING, CorpusSource
from trainshed.workloads.language.shards import SPLITS
from trainshed.workloads.language.tokenizer import learn_tokenizer

TEXTS = sentences(400)


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(preparation, "SHARD_BYTES", 3000)


@pytest.fixture
def cache(outputs):
    return outputs / "cache"


@pytest.fixture
def path(tmp_path):
    return write_jsonl(tmp_path / "raw" / "a.jsonl", TEXTS)


@pytest.fixture
def two(tmp_path, path):
    def sources(big=None, small=None):
        other = write_jsonl(tmp_path / "b.jsonl", sentences(150, seed=1))
        return {"big": {"path": path, "weight": big}, "small": {"path": other, "weight": small}}

    return sources


def test_each_document_is_whole_and_in_one_split(cache, path):
    corpus = prepared(cache, path=path)
    found = {split: passages_of(corpus, "text", split) for split in SPLITS}
    assert sorted(text for texts in found.values() for text in texts) == sorted(TEXTS)
    assert [len(found[split]) for split in SPLITS] == pytest.approx([320, 40, 40], abs=5)
    sizes = {split: len("".join(texts).encode()) for split, texts in found.items()}
    assert corpus.index.sources["text"].bytes == sizes


def test_copies_share_a_split_across_sources(cache, path, tmp_path):
    other = write_jsonl(tmp_path / "b.jsonl", [text.strip() for text in TEXTS[::-1] * 2])
    corpus = prepared(cache, sources={"a": {"path": path}, "b": {"path": other}})
    for split in SPLITS:
        expected = {text.strip() for text in passages_of(corpus, "a", split)}
        assert set(passages_of(corpus, "b", split)) == expected


@pytest.mark.parametrize("survey", [1 << 20, 5000])
def test_one_long_file_is_held_out_in_blocks_of_whole_lines(cache, tmp_path, monkeypatch, survey):
    monkeypatch.setattr(preparation, "SURVEY_BYTES", survey)
    (book := tmp_path / "book").write_bytes("".join(lines := sentences(1000)).encode())
    corpus = prepared(cache, path=str(book))
    blocks = [block for split in SPLITS for block in passages_of(corpus, "text", split)]
    assert all(block in "".join(lines) for block in blocks)
    assert sorted("".join(blocks).splitlines(keepends=True)) == sorted(lines)
    assert len(passages_of(corpus, "text", "test")) > 3


def test_tokens_are_learnt_from_the_training_split_alone(cache, path):
    corpus = prepared(cache, path=path, vocabulary=400)
    training = [text.encode() for text in passages_of(corpus, "text", "train")]
    assert corpus.index.merges == learn_tokenizer(training, 400).merges
    assert corpus.index.merges != learn_tokenizer(map(str.encode, TEXTS), 400).merges


def test_an_epoch_predicts_each_token_once(cache, two):
    corpus = prepared(cache, sources=two())
    mix = corpus.mix("train")
    targets = mix.rows(range(len(mix)))[:, 1:]
    expected = [each.read(1, len(each)) for each in mix.streams]
    assert len(corpus.index.shards) > 8  # so that windows cross shards
    assert np.array_equal(targets[targets != PADDING], np.concatenate(expected))


def test_weights_are_shares_and_leave_nothing_out(cache, two):
    corpus = prepared(cache, sources=two(big=1, small=3))
    mix = corpus.mix("train")
    big, small = (
        Counter(window for stream, window in map(mix.locate, range(len(mix))) if stream == wanted)
        for wanted in (0, 1)
    )
    assert big == Counter(range(mix.sizes[0]))
    assert small.total() == 3 * big.total() and set(small) == set(range(mix.sizes[1]))
    assert max(small.values()) - min(small.values()) <= 1
    assert "small is repeated 8 times" in corpus.warnings[0]
    unmixed = prepared(cache, sources=two(small=0))
    assert (unmixed.folder, len(unmixed.mix("train"))) == (corpus.folder, big.total())


def test_the_fingerprint_follows_the_text_alone(cache, path, tmp_path):
    first = prepared(cache, path=path, write=False).fingerprint
    assert not cache.exists()
    (packed := tmp_path / "other.json.gz").write_bytes(gzip.compress(Path(path).read_bytes()))
    assert prepared(cache, path=str(packed)).fingerprint == first
    assert prepared(cache, path=path).fingerprint == first
    write_jsonl(Path(path), [TEXTS[0].upper(), *TEXTS[1:]])
    assert prepared(cache, path=path).fingerprint != first


def test_a_corpus_is_prepared_again_as_the_release_prepared_it(cache, tmp_path, monkeypatch):
    """Or a stored run could not resume without its cache. Many pairs tie here."""
    monkeypatch.setattr(preparation, "SHARD_BYTES", 64 << 20)
    rng = random.Random(0)
    words = ("".join(rng.choices("abcdefghiké", k=5)) for _ in range(60_000))
    texts = [" ".join(islice(words, 100)) for _ in range(600)]
    corpus = prepared(cache, path=write_jsonl(tmp_path / "a.jsonl", texts), vocabulary=2048)
    of_6bfd4c5 = "301062c11a9a7bf839d141ce6d6807b7153b390cb2873c3ef1f6a4798b8d12f8"
    assert corpus.fingerprint == of_6bfd4c5


def test_folders_globs_and_urls_skip_what_is_not_text(cache, path):
    raw, expected = Path(path).parent, prepared(cache, path=path).fingerprint
    (raw / "logo.png").write_bytes(b"\x89PNG\0\0")
    write_jsonl(raw / ".git" / "config", ["hidden"])
    fsspec.filesystem("memory").put(str(raw), url := f"memory://{raw.parent.name}", recursive=True)
    for each in (str(raw), f"{raw}/**/*", url):
        corpus = prepared(cache, path=each)
        assert corpus.fingerprint == expected
        assert corpus.warnings == ["Left out of text: logo.png is not text."]


def test_a_file_name_need_not_be_utf_8(cache, path):
    Path(path).with_name("caf\udce9.png").write_bytes(b"\x89PNG\0\0")
    assert "caf?.png is not text" in prepared(cache, path=str(Path(path).parent)).warnings[0]


def test_a_corpus_does_not_read_its_own_cache(cache, path, tmp_path):
    assert prepared(cache, path=str(tmp_path)).folder == prepared(cache, path=str(tmp_path)).folder


def test_the_folder_alone_is_the_same_corpus(cache, two, tmp_path):
    sources = two(big=1, small=1)
    corpus = prepared(cache, sources=sources)
    folder = shutil.move(CorpusSource(corpus.config).pack(cache), tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / "raw")
    shards = json.loads((folder / "shards.json").read_text())["shards"]
    assert {each["name"]: each["sha256"] for each in shards} == {
        file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.glob("*.bin")
    }
    there = prepared(tmp_path / "no-cache", path=str(folder), sources=sources)
    assert (there.fingerprint, there.summary) == (corpus.fingerprint, corpus.summary)
    assert there.folder == folder and not (tmp_path / "no-cache").exists()
    assert "vocabulary=280" in prepared(cache, path=str(folder), vocabulary=300).warnings[0]


def test_damage_is_named_and_mended_from_the_raw_files(cache, path, caplog):
    folder = prepared(cache, path=path).folder
    content = (shard := folder / "0-train-00001.bin").read_bytes()
    shard.write_bytes(content[:-1] + b"\xff")
    (folder / "0-val-00000.bin").unlink()
    with pytest.raises(UserError, match=r"0-train-00001\.bin, 0-val-00000\.bin\."):
        prepared(cache, path=str(folder))
    prepared(cache, path=path)
    assert shard.read_bytes() == content and "0-val-00000.bin" in caplog.text

    index = (folder / "shards.json").read_text()
    for old, new, message in [
        ('"documents":400', '"documents":401', "is damaged"),
        ("0-val-00000.bin", "../0-val-00000.bin", "is damaged"),
        ('"format":1', '"format":2', "Upgrade"),
    ]:
        (folder / "shards.json").write_text(index.replace(old, new))
        with pytest.raises(UserError, match=message):
            prepared(cache, path=str(folder))


def test_a_url_of_shards_fetches_only_what_is_missing(cache, path, tmp_path):
    corpus, remote = prepared(tmp_path / "head", path=path), fsspec.filesystem("memory")
    remote.put(str(corpus.folder), url := f"memory://{tmp_path.name}", recursive=True)
    fetched = prepared(cache, path=url)
    assert fetched.fingerprint == corpus.fingerprint and not corpus.index.damaged(fetched.folder)
    remote.pipe(f"{url}/0-val-00000.bin", b"xx")
    (fetched.folder / "0-test-00000.bin").write_bytes(b"xx")
    assert not corpus.index.damaged(prepared(cache, path=url).folder)
    (fetched.folder / "0-val-00000.bin").unlink()
    with pytest.raises(UserError, match=r"memory://.*0-val-00000\.bin"):
        prepared(cache, path=url)


def test_mistakes_are_refused(cache, path, two, tmp_path):
    (empty := tmp_path / "empty.txt").touch()
    for settings, message in [
        ({"path": str(empty)}, "empty.txt is empty"),
        ({"path": write_jsonl(tmp_path / "same.jsonl", ["a"] * 99)}, "too few different"),
        ({"path": path, "column": "prose"}, "no column prose"),
        ({"path": path + "x"}, "Did you mean a.jsonl"),
        ({"path": path, "split": [0.9, 0.1, 0]}, "three shares"),
        ({"path": path, "sources": two()}, "Both data.path and data.sources"),
        ({"sources": two(big=1)}, "add data.sources.small.weight"),
        ({"sources": two(big=0, small=0)}, "nothing to train on"),
        ({"sources": two(big=1e-9, small=1)}, "the limit is"),
        ({"sources": {"a": {"path": path}, "b": {}}}, "add data.sources.b.path"),
        ({"sources": {"a/b": {"path": path}}}, "letters, digits"),
        ({"sources": {"doc": {"weight": 1}}}, "Did you mean docs"),
    ]:
        with pytest.raises(UserError, match=message):
            prepared(cache, **settings)


def test_the_sample_parts_docs_from_code_and_imports_neither():
    wanted = ("this.py", "antigravity.py", "heapq.py", "pydoc_data/topics.py")
    files, before = (
        [each for each in sample.library_files() if each.name in wanted],
        set(sys.modules),
    )
    code, docs = (
        b"".join(each.text for each in read(files)) for read in (sample.code, sample.docs)
    )
    assert b"def heappush" in code and b"def heappush" not in docs
    assert b"Push item onto heap" in docs and b"Push item onto heap" not in code
    assert set(sys.modules) == before


def test_real_books_are_split_near_their_shares(cache, real_data, monkeypatch):
    monkeypatch.setattr(preparation, "SHARD_BYTES", 1 << 20)
    books = {"plays": "tinyshakespeare.txt", "wiki": "wikitext-2.valid.txt"}
    paths = {name: real_data / "text" / file for name, file in books.items()}
    sources = {name: {"path": str(path)} for name, path in paths.items()}
    corpus = prepared(cache, sources=sources, vocabulary=257, split=[0.9, 0.05, 0.05])
    for name, path in paths.items():
        sizes, whole = list(corpus.index.sources[name].bytes.values()), path.stat().st_size
        assert sum(sizes) == whole
        assert np.divide(sizes, whole) == pytest.approx([0.9, 0.05, 0.05], abs=0.015)
