import contextlib
import math
import shutil

import lightning
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from torch import nn

import trainshed
from tests.support import own_project
from tests.support.evaluating import evaluate
from tests.support.lightning_project import PROJECT, train
from tests.support.projects import fill
from tests.support.training import ROOT, result, weights
from trainshed.cli.main import run
from trainshed.errors import UserError
from trainshed.runs.directory import RunDir
from trainshed.workloads.lightning.arrays import Layout
from trainshed.workloads.lightning.predicting import Predictor, joined

SAVED = "tests.workloads.lightning.saved_modules"
SECRET = "hunter2-hunter2-hunter2"
X = torch.randn(19, 4, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "run"
    assert train(folder) == 0  # it overfits, so its best weights are early ones
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return trainshed.load(folder)


def train_saved(tmp_path, name, arguments=""):
    for group, text in (("model", f"{name}\n{arguments}"), ("data", "Images\nbatch_size: auto")):
        (tmp_path / "conf" / group).mkdir(parents=True)
        (tmp_path / "conf" / group / "own.yaml").write_text(f"_target_: {SAVED}.{text}")
    project = ["--config-dir", str(tmp_path / "conf"), PROJECT[-1], "model=own", "data=own"]
    assert train(tmp_path / "run", "epochs=1", project=project) == 0
    return tmp_path / "run"


def test_the_module_has_the_best_weights_and_leaves_the_callers_random_numbers(folder):
    before = torch.get_rng_state()
    module = trainshed.load(folder).module
    assert torch.equal(torch.get_rng_state(), before)
    assert not module.training
    torch.testing.assert_close(module.state_dict(), weights(folder, "best"), rtol=0, atol=0)
    assert not torch.equal(module.net[0].weight, weights(folder)["net.0.weight"])


@pytest.mark.parametrize(
    ("given", "kind"),
    [
        (X, torch.Tensor),
        ({"x": X, "y": torch.zeros(19)}, torch.Tensor),
        (X.double().numpy(), np.ndarray),
        ({"x": X.tolist()}, np.ndarray),
        (X.tolist(), np.ndarray),
        (pd.DataFrame(X.numpy()), pl.DataFrame),
        (pl.DataFrame({"x": X.tolist()}), pl.DataFrame),
    ],
)
def test_predict_answers_in_the_kind_that_it_was_given(model, given, kind):
    found = model.predict(given)
    assert isinstance(found, kind)
    np.testing.assert_allclose(np.asarray(found), model.module(X).detach(), atol=1e-6)


def test_the_command_reads_tables_and_arrays(folder, model, tmp_path, capsys):
    pl.DataFrame(X.numpy()).with_columns(id=pl.lit("a")).write_csv(table := tmp_path / "new.csv")
    np.save(array := tmp_path / "new.npy", X.numpy())
    assert run(["predict", str(folder), str(table)]) == 2
    assert "drop=id" in capsys.readouterr().err
    for words in ([str(table), "drop=id"], [str(array), "batch_size=5"]):
        assert run(["predict", str(folder), *words, "--out", str(tmp_path / "out.csv")]) == 0
        written = pl.read_csv(tmp_path / "out.csv")
        assert written.columns == ["output_0", "output_1"]
        np.testing.assert_allclose(written.to_numpy(), model.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (X[0], r"one sample.*x\[None\]"),
        (X[:, :3], r"(?s)forward fails.*shapes cannot.*x: float32 \[N, 4\]"),
        ({"x": X, "y": X[:2, 0]}, "differ in their number of samples"),
        ({"x": X, "msak": X}, "unexpected keyword argument 'msak'"),
        (X[:0], "no sample"),
        ([[1, 2], [3]], "differ in their lengths"),
        (object(), "call .module yourself"),
        (pl.DataFrame({"a": [1.0, None]}), "missing in a"),
    ],
)
def test_bad_input_is_explained(model, given, message):
    with pytest.raises(UserError, match=message):
        model.predict(given)


def test_a_folder_by_itself_runs_code_only_with_python_path(folder, model, tmp_path):
    copy = shutil.copytree(folder / "model", tmp_path / "copy")
    with pytest.raises(UserError, match="--python-path"):
        trainshed.load(copy)
    assert torch.equal(trainshed.load(copy, python_path=[ROOT]).predict(X), model.predict(X))


def test_hooks_that_make_layers_and_state_are_run(tmp_path):
    with torch.compiler.set_stance("force_eager"):
        folder = train_saved(tmp_path, "Late")
    model, images = trainshed.load(folder), torch.rand(2, 2, 3)
    expected = 10 * (images + 1).flatten(1) @ weights(folder)["net._orig_mod.2.weight"].T
    found = model.predict(images)
    assert list(found) == ["scores", "label"]
    torch.testing.assert_close(found["scores"], expected)
    table = model.predict(pl.DataFrame(images.flatten(1).numpy()))
    assert table["label"].to_list() == ["abc"[i] for i in expected.argmax(1)]


def test_arguments_come_back_whole_and_without_the_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    arguments = "weights: {0: .inf, other: 1}\ntoken: ${oc.env:MY_TOKEN}"
    folder = train_saved(tmp_path, "Plain", arguments)
    assert not [
        file for file in (folder / "model").iterdir() if SECRET.encode() in file.read_bytes()
    ]
    model = trainshed.load(folder)
    assert (model.module.weights, model.module.token) == ({0: math.inf, "other": 1}, SECRET)
    with pytest.raises(UserError, match="neither predict_step nor forward"):
        model.predict(torch.rand(1, 2, 3))
    monkeypatch.delenv("MY_TOKEN")
    with pytest.raises(UserError, match="set MY_TOKEN"):
        trainshed.load(folder)


def predictions(data, batch=None, **methods):
    """Of a module with these methods, whose training batch was a pair."""
    module = type("Module", (lightning.LightningModule,), methods)()
    layout = Layout.of((torch.rand(5, 4), torch.arange(5)) if batch is None else batch)
    batches = Predictor(module, layout).outputs(layout.readings(data), 8)
    return joined(*map(list, zip(*batches, strict=True)))


@pytest.mark.parametrize("rows", [1, 2, 17])
@pytest.mark.parametrize(
    "methods",
    [
        {"forward": lambda _, x: 2 * x},
        {"forward": lambda _, x, mask=None: x.mul_(2)},
        {"forward": lambda _, batch: 2 * batch[0]},
        {"predict_step": lambda _, batch, index: 2 * batch[0]},
        {"predict_step": lambda _, batch, index, dataloader_idx=0: batch.add(batch)},
        {"forward": lambda _, x: 2 * x.squeeze()},
    ],
)
def test_each_usual_form_gives_a_row_for_each_sample(methods, rows):
    given = X[:rows].clone()
    assert torch.equal(predictions(given, **methods), 2 * X[:rows])
    assert torch.equal(given, X[:rows])


@pytest.mark.parametrize("rows", [2, 4, 5])
def test_samples_are_never_taken_for_a_batchs_fields(rows):
    def step(_, batch):
        return batch[0] + batch[1].sum()

    with pytest.raises(UserError, match="Give every field"):
        predictions(X[:rows], predict_step=step)
    assert torch.equal(predictions([X[:rows], torch.zeros(rows)], predict_step=step), X[:rows])


def test_flat_rows_become_images_but_axes_are_never_reordered():
    def forward(_, images):
        return torch.einsum("nchw,hw->n", images, torch.ones(2, 3))

    batch, images = torch.rand(5, 1, 2, 3), torch.rand(4, 1, 2, 3)
    for given in (images.flatten(1), images[:, 0]):
        assert torch.equal(predictions(given, batch, forward=forward), forward(None, images))
    with pytest.raises(UserError, match=r"float32 \[N, 1, 2, 3\]"):
        predictions(images.transpose(2, 3), batch, forward=forward)


def test_a_run_that_trained_elsewhere_finds_the_users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(
        fill(tmp_path, {"host/words.txt": "theirs", "home/words.txt": "mine"}) / "host"
    )
    folder = train_saved(tmp_path, "Plain", "words_path: words.txt")
    monkeypatch.chdir(tmp_path)
    assert trainshed.load(folder).module.words == "theirs"
    pulled = RunDir(folder).config().model_copy(update={"work_dir": str(tmp_path / "home")})
    RunDir(folder).write_config(pulled)
    assert trainshed.load(folder).module.words == "mine"


def test_inputs_get_the_types_of_training():
    def forward(_, ids, mask):
        return {"ids": nn.functional.one_hot(ids, 3), "mask": mask, "loss": mask.sum()}

    batch = {"ids": torch.ones(5, 7, dtype=torch.int64), "mask": torch.ones(5, 7)}
    found = predictions({"ids": np.ones((9, 2)), "mask": [[1, 0]] * 9}, batch, forward=forward)
    assert (found["ids"].shape, found["mask"].dtype) == ((9, 2, 3), torch.float32)
    assert found["loss"] == [4, 5]  # one for each batch


def test_a_batch_that_cannot_be_described_fails_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(Layout, "of", lambda _: 1 / 0)
    assert train(tmp_path, "epochs=1") == 0
    assert trainshed.load(tmp_path).predict(X.numpy()).shape == (19, 2)


def test_evaluate_repeats_the_figures_of_the_best_weights(folder, capsys):
    then, again = result(folder)["metrics"], result(evaluate(folder, "data.batch_size=8"))
    assert {"val/loss", "test/loss"} <= set(again["metrics"])
    assert again["metrics"] == pytest.approx({key: then[key] for key in again["metrics"]})
    assert not evaluate(folder, "model.net.width=3")
    assert "The weights do not fit" in capsys.readouterr().err
    assert not evaluate(folder, ROOT / "README.md")
    assert "not clear which key DATA is for" in capsys.readouterr().err


def test_evaluate_gives_a_datamodule_other_files(tmp_path):
    with own_project.table_project(tmp_path / "project"):
        assert own_project.train(tmp_path / "run", own_project.HERE) == 0
        fill(tmp_path, {"new/train/rows.csv": "1,0\n2,1\n3,2\n"})
        with contextlib.chdir(tmp_path):
            found = result(evaluate("run", "new"))
    assert found["metrics"]["val/count"] == 3
    assert "nothing has checked that it did not train on them" in found["details"]["notes"][0]
