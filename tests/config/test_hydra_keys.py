"""Hydra's own keys, in files and in the command."""

from datetime import datetime, timedelta
from itertools import count
from pathlib import Path

import pytest
import yaml

import trainshed
from trainshed.cli.main import run
from trainshed.config.compose import Composer
from trainshed.config.identity import identity
from trainshed.errors import UserError
from trainshed.runs.directory import RunDir

FILES = {
    "grid": """
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      lr: 1e-3,1e-2
      model.width: 16,32
  run: {dir: "one/${hydra.job.name}"}
  sweep: {dir: "many/${hydra.job.name}/${now:%Y}"}
""",
    "spare": """
repeats: 2
hydra:
  sweeper:
    params: {seed: "range(${repeats})", +size: "8,16", model: {width: "${size}"}}
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}
""",
}


@pytest.fixture(scope="module")
def conf(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("conf") / "experiment").mkdir()
    for name, text in FILES.items():
        (folder / f"{name}.yaml").write_text(f"# @package _global_{text}")
    return folder.parent


@pytest.fixture
def planned(conf, tmp_path, monkeypatch):
    """The config or the sweep that a command would train."""
    monkeypatch.chdir(tmp_path)
    started = []
    for name in ("train_run", "train_sweep"):
        monkeypatch.setattr(f"trainshed.cli.train.{name}", lambda each: started.append(each) or 0)

    def plan(command):
        assert run(["train", "--config-dir", str(conf), *command.split()]) == 0
        return started.pop()

    return plan


def values(sweep, *keys):
    return [tuple(trial.values(keys).values()) for trial in sweep.plan.trials]


def test_a_file_makes_a_sweep(planned, tmp_path):
    sweep = planned("experiment=grid")
    assert values(sweep, "lr", "model.width") == [(r, w) for r in (1e-3, 1e-2) for w in (16, 32)]
    assert sweep.folder == tmp_path / f"many/train/{datetime.now().year}"
    assert sweep.settings.mlflow.tags == {"experiment": "grid"}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("lr=0.5", [(0.5, 16), (0.5, 32)]),
        ("lr=0.5,0.25 model.width=8", [(0.5, 8), (0.25, 8)]),
        ("hydra.sweeper.params.lr=0.5,0.25 ~hydra.sweeper.params.model.width",
         [(0.5, 32), (0.25, 32)]),
        ("""hydra.sweeper.params={lr:0.5,model.width:"8,64"}""", [(0.5, 8), (0.5, 64)]),
        ("""hydra.sweeper.params=null +hydra.sweeper.params.lr='1,2'""", [(1, 32), (2, 32)]),
    ],
)  # fmt: skip
def test_the_command_wins_over_the_params(planned, words, expected):
    assert values(planned(f"experiment=grid {words}"), "lr", "model.width") == expected


@pytest.mark.parametrize(
    ("words", "folder"),
    [
        ("hydra.mode=RUN", "one/train"),
        ("--run run_name=best", "one/best"),
        ("--run run_dir=mine", "mine"),
        ("--run run_dir=null", None),
        ("--run +task=a hydra.run.dir=${task}/${model.name}-${seed}", "a/tft-0"),
        ("--run seed=1 +api_key=hunter22 hydra.run.dir=${hydra.job.override_dirname}",
         "experiment=grid,seed=1"),
    ],
)  # fmt: skip
def test_the_folder_of_a_single_run(planned, words, folder):
    assert planned(f"experiment=grid {words}").run_dir == folder


def test_the_command_alone_makes_a_sweep_and_names_its_folder(planned, tmp_path):
    sweep = planned("hydra.mode=MULTIRUN seed=1,2 hydra.sweep.dir=s hydra.run.dir=r")
    assert (sweep.folder, values(sweep, "seed")) == (tmp_path / "s", [(1,), (2,)])
    shared = "hydra.run.dir=${hydra:runtime.choices.model} hydra.sweep.dir=${hydra.run.dir}"
    assert planned(f"-m model=cfc,tft {shared}").folder == tmp_path / "cfc"
    assert planned("experiment=grid run_dir=mine").folder == tmp_path / "mine"


def test_params_without_a_mode_wait_for_the_flag(planned, capsys):
    # The folder is written as Hydra's own default is, and counts all the same.
    assert planned("experiment=spare").run_dir.startswith(f"outputs/{datetime.now().year}-")
    assert "add -m" in capsys.readouterr().err
    sweep = planned("experiment=spare -m")
    assert values(sweep, "seed", "model.width") == [(0, 8), (0, 16), (1, 8), (1, 16)]


def test_now_is_one_moment_for_a_whole_sweep(planned, monkeypatch):
    seconds = count()

    class Clock:
        now = staticmethod(lambda: datetime(2020, 1, 1) + timedelta(seconds=next(seconds)))

    monkeypatch.setattr("hydra.core.utils.datetime", Clock)
    sweep = planned("-m +w=8,16 model.width=${w} tags=[${now:%S}] hydra.sweep.dir=${now:%S}")
    assert [trial.config.tags for trial in sweep.plan.trials] == [[sweep.folder.name]] * 2


def test_a_stored_trial_repeats_as_one_run(planned, tmp_path):
    trial = planned("experiment=grid").plan.trials[-1].config
    RunDir(tmp_path).write_config(trial)
    again = planned(f"--config-path {tmp_path} experiment=null debug=null")
    assert (identity(again), again.run_dir) == (identity(trial), None)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("hydra/launcher=joblib", "parallel="),
        ("-m hydra/launcher=submitit_slurm seed=1,2", "launcher=slurm"),
        ("-m hydra/sweeper=optuna", "search=optuna"),
        ("+hydra.sweeper.n_trials=3", "search.trials"),
        ("hydra.job.name=a", "run_name"),
        ("hydra.verbose=true", "train.log"),
        ("hydra.run.dri=a", "Did you mean hydra.run.dir?"),
        ("hydra.mode=multirun", "Did you mean MULTIRUN?"),
        ("hydra.run.dir=a run_dir=b", "one setting"),
        ("hydra.run.dir=${hydra:runtime.output_dir}", "lies inside the run"),
        ("hydra.run.dir=", "is empty"),
        ("hydra.sweep.dir=a", "Use hydra.run.dir"),
        ("-m hydra.run.dir=a seed=1,2", "Use hydra.sweep.dir"),
        ("-m hydra.sweep.dir=a,b", "takes one value"),
        ("hydra.sweeper.params.lr=1,2", "add -m"),
        ("-m hydra.sweeper.params.lrr=1,2", "Did you mean lr?"),
        ("-m experiment=grid,spare", "experiment=spare has other hydra.sweeper.params"),
        ("ckpt_path=last.ckpt", "`trainshed resume RUN`. To start a new one from its weights"),
        ("+ckpt_path=last.ckpt", "init_from="),
        ("seed=${hydra:job.num}", "seed=range(4)"),
        ("run_name=${hydra:runtime.cdw}", "Did you mean runtime.cwd?"),
        ("--info default-tree", "Did you mean defaults-tree?"),
    ],
)
def test_the_command_is_refused_with_our_equivalent(conf, capsys, words, message):
    assert run(["train", "--config-dir", str(conf), *words.split(), "dry_run=true"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("defaults: [override /hydra/launcher: joblib]", "parallel="),
        ("defaults: [override /hydra/job_logging: disabled]", "^hydra/job_logging [^\n]*$"),
        ("hydra: {sweeper: {direction: maximize}}", "monitor.mode"),
        ("hydra: {job: {chdir: true}, sweep: {subdir: '${hydra.job.num}'}}", "subdir.*\n.*chdir"),
        ("hydra: {mod: MULTIRUN}", "Did you mean hydra.mode?"),
        ("{hydra: {run: {dir: a}}, run_dir: b}", "one setting"),
        ("hydra: {mode: '${oc.env:MODE,RUN}'}", "Write it out"),
        ("hydra:\n  # mode: MULTIRUN", "empty hydra block"),
        ("ckpt_path: last.ckpt", "resume.*init_from"),
    ],
)
def test_a_file_is_refused_with_our_equivalent(tmp_path, text, message):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(f"# @package _global_\n{text}")
    with pytest.raises(UserError, match=message):
        Composer(extra=(tmp_path,)).config(["experiment=mine"])


def test_one_run_is_not_made_of_a_sweep_or_moved_by_a_resume():
    with pytest.raises(ValueError, match=r"add hydra\.mode=RUN"):
        trainshed.train("hydra.mode=MULTIRUN")
    with pytest.raises(UserError, match="a run that exists"):
        Composer().amend(Composer().config([]), ["hydra.run.dir=a"])


def test_interpolations_of_hydras_node(planned):
    config = planned(
        "data.path=${hydra:runtime.cwd}/a.csv run_name=${hydra:job.name}-${hydra:job.config_name} "
        "tags=[${hydra:runtime.choices.model}] callbacks.a._target_=a.A "
        "callbacks.a.to=${hydra:runtime.output_dir}/a callbacks.a.also=${hydra:run.dir}"
    )
    assert config.data.settings["path"] == str(Path.cwd() / "a.csv")
    assert (config.run_name, config.tags) == ("train-config", ["tft"])
    assert config.callbacks["a"].settings == {"to": "run://logs/a", "also": "run://logs"}
    resumed = Composer().amend(config, ["data.path=${hydra:runtime.cwd}/b.csv"])
    assert resumed.data.settings["path"] == str(Path.cwd() / "b.csv")


def test_each_trial_has_its_own_override_dirname(planned):
    sweep = planned("-m seed=1,2 mlflow.description=${hydra:job.override_dirname}")
    assert [trial.config.mlflow.description for trial in sweep.plan.trials] == ["seed=1", "seed=2"]


def test_info_and_cfg_show_what_applies(conf, capsys):
    def shown(words):
        assert run(["train", "--config-dir", str(conf), *words.split()]) == 0
        return capsys.readouterr().out

    tree = shown("hardware=l4 --info defaults-tree")
    assert "\nconfig:\n  _self_\n" in tree
    assert "\n  hardware: l4:\n    hardware/auto\n    _self_\n" in tree
    assert "hydra" not in tree
    assert "experiment/grid" in shown("experiment=grid --info defaults")
    assert yaml.safe_load(shown("--info experiment=grid"))["choices"]["experiment"] == "grid"
    node = yaml.safe_load(shown("experiment=grid --cfg hydra --resolve"))["hydra"]
    assert (node["mode"], node["run"]["dir"]) == ("MULTIRUN", "one/train")
