"""Helper variables, values from the environment, and taking a setting back."""

import pytest

from trainshed.config.compose import Composer
from trainshed.config.identity import differences, identity, select
from trainshed.errors import UserError
from trainshed.sweeps.sweep import make_sweep

FILES = {
    "experiment/sized": "size: 16\nckpt_path: null\nmodel:\n  width: ${size}",
    "experiment/small/fixed": "defaults: [/experiment/sized, _self_]\nmodel:\n  width: 8",
    "experiment/slip": "size: 16",
    "model/mine": "model:\n  _target_: mine.Module\n  lr: ${lr}\n  code: ${oc.env:UNSET,12}\n"
    "trainer:\n  _target_: lightning.Trainer",
}


@pytest.fixture(scope="module")
def conf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conf")
    for name, text in FILES.items():
        (file := folder / f"{name}.yaml").parent.mkdir(exist_ok=True)
        file.write_text(f"# @package _global_\n{text}")
    return folder


@pytest.fixture
def composer(conf):
    return Composer(extra=(conf,))


@pytest.mark.parametrize(
    ("words", "width"),
    [
        ("+size=8 model.width=${size}", 8),
        ("+sizes.small=8 +pick=small model.width='${sizes.${pick}}'", 8),
        ("+size=${oc.env:UNSET,8} model.width=${size}", 8),
        ("experiment=sized", 16),
        ("experiment=sized size=64", 64),
        ("experiment=sized model.width=8", 8),
        ("experiment=small/fixed", 8),
    ],
)
def test_a_helper_variable_is_no_part_of_the_run(composer, words, width):
    plain = composer.config([f"model.width={width}"])
    assert identity(composer.config(words.split())) == identity(plain)
    assert not composer.warnings


def test_a_key_that_nothing_reads_needs_a_plus_and_gets_a_warning(composer):
    assert composer.config(["+note=first"]) == composer.config([])
    assert "nothing reads +note" in composer.warnings.pop()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("size=8 model.width=${size}", "size is not a key"),
        ("experiment=sized sise=8", "Did you mean size?"),
        ("experiment=slip", "size is not a key, and nothing reads it"),
        ("+epoch=3", "Did you mean epochs?"),
        ("+width=8", "Did you mean model.width?"),
        ("+optim.lr=1", "Did you mean lr?"),
        ("~grad_clip=5", "is 1.0 and not 5"),
        ("epochs=${oc.env:UNSET,2.5}", "epochs=2.5"),
        ("model=null", "no such model"),
        ("lr=${a.${b}}", r'lr="\$\{a.\$\{b\}\}"'),
    ],
)
def test_a_slip_is_still_refused(composer, words, message):
    with pytest.raises(UserError, match=message):
        composer.config(words.split())


@pytest.mark.parametrize(
    ("words", "widths"),
    [
        ("+size=8,16 model.width=${size}", [8, 16]),
        ("experiment=sized size=range(8,17,8)", [8, 16]),
        ("+size=8,16", [32, 32]),
    ],
)
def test_a_grid_over_a_helper_variable(composer, words, widths):
    trials = make_sweep(composer, words.split()).plan.trials
    assert [trial.config.model.settings["width"] for trial in trials] == widths
    assert [trial.values(["size"]) for trial in trials] == [{"size": 8}, {"size": 16}]


def test_a_search_over_a_helper_variable(composer):
    words = ["search=optuna", "+p=interval(0.1,0.4)", "model.dropout=${p}", "weight_decay=${p}"]
    config = make_sweep(composer, words).plan.space.bases[0].config_at({"p": "0.25"})
    assert (config.model.settings["dropout"], config.weight_decay) == (0.25, 0.25)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("epochs", "3", 3),
        ("max_steps", "null", None),
        ("batch_size", "auto", "auto"),
        ("hardware.threads", "2", 2),
        ("scheduler.warmup_steps", "5", 5),
        ("trainer.limit_train_batches", "0.50", 0.5),
        ("model.width", "16", 16),
        ("model.linear_path", "false", False),
        ("data.split", "[0.5,0.3,0.2]", [0.5, 0.3, 0.2]),
        ("data.target", "007", "007"),
        ("data.target", "TRUE", "TRUE"),
        ("data.hours", "09:30-16:00", "09:30-16:00"),
        ("run_name", "1.10", "1.10"),
        ("mlflow.experiment", "true", "true"),
    ],
)
def test_the_environment_gives_a_key_its_own_type(composer, monkeypatch, key, text, value):
    monkeypatch.setenv("GIVEN", text)
    for word in (f"{key}=${{oc.env:GIVEN}}", f"{key}=${{oc.env:UNSET,'{text}'}}"):
        for config in (composer.config([word]), composer.amend(composer.config([]), [word])):
            found = select(config.dump(), key)
            assert (found, type(found)) == (value, type(value))


def test_a_module_gets_our_keys_typed_and_its_own_as_text(composer, monkeypatch):
    monkeypatch.setenv("RATE", "1e-4")
    monkeypatch.setenv("N", "3")
    config = composer.config(["model=mine", "lr=${oc.env:RATE}", "epochs=${oc.env:N}"])
    assert (config.model.settings, config.epochs) == ({"lr": 1e-4, "code": "12"}, 3)


def test_a_run_that_stored_the_text_is_the_same_run(composer):
    stored = identity(composer.config(["model.dropout='0.2'"]))
    assert differences(stored, identity(composer.config(["model.dropout=${oc.env:P,0.2}"]))) == []


@pytest.mark.parametrize(
    ("word", "key"),
    [
        ("~grad_clip", "grad_clip"),
        ("~grad_clip=1.0", "grad_clip"),
        ("~max_steps", "max_steps"),
        ("~early_stopping.patience", "early_stopping.patience"),
        ("~early_stopping", "early_stopping.patience"),
    ],
)
def test_a_tilde_turns_a_setting_off(composer, word, key):
    expected = composer.config([f"{key}=null"])
    assert composer.config([word]) == composer.amend(composer.config([]), [word]) == expected


def test_null_takes_a_groups_choice_back(composer):
    words = ["experiment=next_bar", "debug=fast", "experiment=null", "debug=null", "search=null"]
    assert composer.config(words) == composer.config([])
    trials = make_sweep(composer, ["experiment=null,next_bar"]).plan.trials
    assert [trial.config.data.settings["horizon"] for trial in trials] == [5, 1]
