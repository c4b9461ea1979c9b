import io
import json
import math
import random
import re
import shutil
from string import ascii_uppercase
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch

import trainshed
from tests.support.corpora import prepared, sentences, write_jsonl
from tests.support.evaluating import evaluate
from tests.support.serving import packaged
from tests.support.training import HERE, result, weights
from trainshed.cli.main import run as command
from trainshed.config.compose import Composer
from trainshed.engine.schedule import curve_of
from trainshed.errors import UserError
from trainshed.workloads.language import results
from trainshed.workloads.language.scoring import Excerpt, TextScores
from trainshed.workloads.language.workload import NextTokenTask

TINY = [
    *("model=lm", *HERE, "model.width=32", "model.layers=1", "model.heads=2", "lr=0.02"),
    *("data.context=16", "data.vocabulary=280", "data.split=[0.8,0.1,0.1]"),
]


def echoes(count):
    """Each word is said three times: easy to copy, and beyond an n-gram."""
    rng = random.Random(0)
    words = ("".join(rng.sample(ascii_uppercase, rng.choice([4, 5]))) for _ in range(count))
    return [f"{word}{word}{word}" for word in words]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    texts = {"echo": echoes(1500), "prose": sentences(300)}
    return {name: {"path": write_jsonl(folder / f"{name}.jsonl", texts[name])} for name in texts}


@pytest.fixture(scope="module")
def run(tmp_path_factory, sources):
    folder = tmp_path_factory.mktemp("lm")
    words = [f"data.sources.{name}.path={each['path']}" for name, each in sources.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRAINSHED_OUTPUTS", str(folder))
        assert command(["train", *TINY, *words, "max_steps=200", f"run_dir={folder}/run"]) == 0
    return folder / "run"


def test_it_beats_the_ngram_where_copying_pays(run):
    found = result(run)
    key = "test/bits_per_byte/echo"
    # A third of the letters are random, and no model can do without their bits.
    assert math.log2(math.perm(26, 5)) / 15 < found["metrics"][key]
    assert found["metrics"][key] < 0.8 * found["baselines"]["ngram"][key]
    assert found["details"]["outcome"] == "better" and found["verdict"].startswith("lm beats the")
    assert found["objective"] == found["metrics"]["val/bits_per_byte"]
    assert "Continuations" in (run / "report.html").read_text()


def test_a_quick_run_scores_as_few_batches_as_it_validates_on(tmp_path, sources):
    words = [f"data.sources.{name}.path={each['path']}" for name, each in sources.items()]
    words += ["data.vocabulary=257", "batch_size=4", "max_steps=1", "trainer.limit_val_batches=1"]
    assert command(["train", *TINY, *words, f"run_dir={tmp_path}/run"]) == 0
    notes = " ".join(result(tmp_path / "run")["details"]["notes"])
    scored = [int(size) for size in re.findall(r"was scored: (\d+) bytes", notes)]
    assert len(scored) == 2 and sum(scored) <= 4 * 8  # a row scores half a context


def test_bits_per_byte_is_that_of_each_token_scored_alone(run, sources, outputs):
    corpus, network = prepared(outputs, sources=sources), trainshed.load(run).network
    stream = corpus.stream("prose", "test")
    tokens, bits = torch.tensor(stream.read(0, len(stream)).tolist()), 0.0
    for at in range(1, len(tokens)):
        start = max(0, (at - 1) // 8 * 8 - 8)
        with torch.no_grad():
            bits -= network(tokens[None, start:at])[0, -1].softmax(0)[tokens[at]].log2().item()
    expected = bits / corpus.index.sources["prose"].bytes["test"]
    assert result(run)["metrics"]["test/bits_per_byte/prose"] == pytest.approx(expected, rel=1e-5)


def test_predict_continues_a_prompt_from_the_folder_alone(run, tmp_path, capsys):
    folder = shutil.copytree(run / "model", tmp_path / "model")
    assert command(["predict", str(folder), "QWERTQW", "temperature=0"]) == 0
    assert capsys.readouterr().out.startswith("QWERTQWERT")

    def continued(prompt, **options):
        return trainshed.load(folder).predict(prompt, **options)["continuation"].item()

    assert continued("0.12 the ca", temperature=0).startswith(("t ", "fé "))  # a half-typed word
    assert continued("", seed=1) == continued("", seed=1) != continued("", seed=2)
    assert len(continued("AB " * 2000 + "\udc80\0", tokens=2)) < 20


def test_a_terminal_gets_only_text_that_it_can_show(run, monkeypatch):
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert command(["predict", str(run), "\x1b[2Jcafé ", "tokens=1"]) == 0
    terminal.flush()
    assert terminal.buffer.getvalue().startswith(b"?[2Jcaf? ")


def test_a_file_of_prompts_may_be_in_a_code_page_and_is_not_overwritten(run, tmp_path):
    (file := tmp_path / "prompts.csv").write_bytes(content := "prompt\n=Привет\n".encode("cp1251"))
    words = ["predict", str(run), str(file), "tokens=1", "encoding=cp1251", "--out"]
    assert command([*words, str(file)]) == 2 and file.read_bytes() == content
    assert command([*words, str(tmp_path / "out.csv")]) == 0
    assert pl.read_csv(tmp_path / "out.csv")["prompt"].to_list() == ["'=Привет"]


def test_prompts_come_from_files_lists_and_frames(run, tmp_path):
    model, prompts = trainshed.load(run), ["ABC", "café d"]
    (lines := tmp_path / "my prompts.txt").write_text("ABC\r\n\r\ncafé d\r\n", "utf-16")
    (records := tmp_path / "a.jsonl").write_text(
        "\n".join(json.dumps({"prompt": p}) for p in prompts)
    )
    (code := tmp_path / "a.py").write_text("a\nb")
    frame, expected = pl.DataFrame({"prompt": prompts}), model.predict(prompts, tokens=3)
    for data in (str(lines), records, frame, frame.to_pandas()):
        assert model.predict(data, tokens=3).equals(expected)
    assert model.predict(str(code), tokens=1)["prompt"].to_list() == ["a\nb"]
    assert model.predict([str(code)], tokens=1)["prompt"].to_list() == [str(code)]
    for data, options, message in [
        ("prompts.txt", {}, "does not exist"),
        (write_jsonl(tmp_path / "b.jsonl", ["a"]), {}, "no column prompt"),
        (frame.rename({"prompt": "x"}), {}, "a column named prompt"),
        ([None], {}, "must be a text"),
        ([], {}, "no prompt"),
        ("a", {"tokens": "2.5"}, "must be a whole number"),
        ("a", {"top_p": 0}, "top_p=0.0: must be greater than 0"),
    ]:
        with pytest.raises(UserError, match=message):
            model.predict(data, **options)


def test_mlflow_serves_it_with_numbers_as_options(run, sources, tmp_path):
    """Packaged without a store, which takes seconds to create; tests/tracking covers that part."""
    served = packaged(run, tmp_path / "model")
    frame = pl.DataFrame({"prompt": ["QWERTQW", path := sources["echo"]["path"]]}).to_pandas()
    answer = served.predict(frame, {"temperature": 0.0, "tokens": 12})
    assert answer["continuation"][0].startswith("ERT") and answer["prompt"][1] == path
    assert served.predict({"prompt": path}, {"tokens": 1})["prompt"].tolist() == [path]
    assert served.predict(path, {"tokens": 1})["prompt"].tolist() == [path]
    assert len(served.predict(served.input_example, {"tokens": 1})) == 1


def test_init_from_needs_the_same_tokens(run, tmp_path, capsys):
    path = write_jsonl(tmp_path / "new.jsonl", sentences(200, seed=5) * 2)
    words = ["train", *TINY, f"data.path={path}", f"init_from={run}", "max_steps=1", "lr=1e-9"]
    assert command([*words, f"run_dir={tmp_path}/a"]) == 2
    assert "data.tokenizer_path=" in "".join(capsys.readouterr())
    assert command([*words, f"data.tokenizer_path={run}", f"run_dir={tmp_path}/b"]) == 0
    torch.testing.assert_close(weights(tmp_path / "b"), weights(run, "best"))


def test_the_learning_rate_rises_holds_and_falls():
    task = NextTokenTask.__new__(NextTokenTask)
    vars(task)["job"] = SimpleNamespace(config=Composer().config(["model=lm"]))
    paces = list(map(curve_of(task, 100), (0, 19, 40, 70, 99, 500)))
    assert paces == pytest.approx([0.05, 1, 1, 0.5, 1 / 60, 1 / 60])


@pytest.mark.parametrize(
    ("edge", "count", "words"),
    [(1, 60, "lm beats"), (-1, 60, "lm is worse"), (0, 60, "There is no"), (1, 20, "Too little")],
)
def test_the_verdict_follows_the_evidence(sources, outputs, edge, count, words):
    corpus, rng = prepared(outputs, sources=sources), np.random.default_rng(0)
    excerpt = Excerpt("echo", "test", corpus.stream("echo", "test"), 8, 1 + 8 * np.arange(count))
    excerpt.bytes, excerpt.copied = np.full(count, 10), np.full(count, 3)
    excerpt.ngram = rng.normal(20, 3, count)
    excerpt.model = excerpt.ngram - rng.normal(edge, 1, count)
    scores = TextScores([], [excerpt], order=3, counted=0.5, digest="")
    assert results.verdict("lm", scores).startswith(words)
    notes = " ".join(results.notes(scores))
    assert "At least 30%" in notes and f"{10 * count} bytes" in notes and "from 50.0%" in notes


def test_evaluate_scores_new_text_without_what_it_trained_on(run, sources, tmp_path):
    new = write_jsonl(tmp_path / "new.jsonl", sentences(60, seed=1))
    found = result(evaluate(run, new))
    then = result(run)["metrics"]
    assert result(evaluate(run))["metrics"] == pytest.approx(then)
    # Prose again, but numbered in a way that it has not seen.
    assert then["test/bits_per_byte/prose"] < found["metrics"]["test/bits_per_byte"] < 2.5
    assert found["objective"] == pytest.approx(result(run)["objective"])
    assert "left out" not in " ".join(found["details"]["notes"])
    assert "left out" in result(evaluate(run, sources["prose"]["path"]))["details"]["notes"][0]
