"""What comes from the environment stays a reference, and a literal secret becomes one."""

import json
import os

import pytest

from tests.support.projects import fill
from trainshed.cli.main import run
from trainshed.config.compose import Composer
from trainshed.config.identity import differences, identity
from trainshed.config.overrides import write
from trainshed.config.schema import RunConfig
from trainshed.config.secrets import blanked, conceal, reveal, scrubber
from trainshed.errors import UserError
from trainshed.launchers.plan import launcher_for
from trainshed.launchers.remote.site import variables
from trainshed.runs.directory import RunDir
from trainshed.runs.model_folder import Manifest, write_folder
from trainshed.runs.sweep_record import TrialRecord
from trainshed.sweeps.sweep import make_sweep
from trainshed.sweeps.trials import plan_trial

OWN = "callbacks.n._target_=mine.Notify"
VALUE = "planted words"


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    given = {"VENDOR": VALUE, "N": "12", "SIZES": "[1,2]", "HOME": "/home/someone"}
    monkeypatch.setattr(os, "environ", os.environ.copy() | given)


def stored(*words):
    return Composer().config([OWN, *words]).dump()


@pytest.mark.parametrize(
    ("written", "kept", "given"),
    [
        ("${oc.env:VENDOR}", "${oc.env:VENDOR}", VALUE),
        ("${oc.env:N}", "${oc.env:N}", "12"),
        ("'${oc.env:VENDOR,none}'", "${oc.env:VENDOR}", VALUE),
        ("'${oc.env:UNSET,none}'", "none", "none"),
        ("'Bearer ${oc.env:VENDOR}'", "Bearer ${oc.env:VENDOR}", f"Bearer {VALUE}"),
        ("'${oc.env:N}-of-120-${seed}'", "${oc.env:N}-of-120-0", "12-of-120-0"),
        ("${callbacks.n.other}", "${oc.env:VENDOR}", VALUE),
        ("{a:[1,${oc.env:VENDOR}]}", {"a": [1, "${oc.env:VENDOR}"]}, {"a": [1, VALUE]}),
        ("'${oc.decode:${oc.env:N}}'", "${oc.decode:${oc.env:N}}", 12),
        ("'${oc.decode:${oc.env:SIZES}}'", "${oc.decode:${oc.env:SIZES}}", [1, 2]),
        ("'pg://me:${oc.env:N}@db/x'", "pg://me:${oc.env:N}@db/x", "pg://me:12@db/x"),
        (
            "'pg://me:hunter2@db/${oc.env:N}'",
            "${oc.env:TRAINSHED_SECRET_CALLBACKS_N_X}",
            "pg://me:hunter2@db/12",
        ),
        ("${oc.env:HOME}/logs", "/home/someone/logs", "/home/someone/logs"),
    ],
)
def test_an_own_class_gets_the_value_and_the_run_stores_the_reference(written, kept, given):
    tree = stored(f"callbacks.n.x={written}", "callbacks.n.other=${oc.env:VENDOR}")
    assert tree["callbacks"]["n"]["x"] == kept
    assert reveal(tree)["callbacks"]["n"]["x"] == given
    assert conceal(tree) == tree
    assert scrubber()(f"sent {VALUE}") == "sent ***"


def test_a_reference_in_a_yaml_file_a_resume_and_the_printed_config(tmp_path, capsys):
    text = "# @package _global_\ncallbacks: {n: {_target_: mine.N, x: '${oc.env:VENDOR}'}}\n"
    fill(tmp_path, {"experiment/mine.yaml": text})
    config = Composer(extra=(tmp_path,)).config(["experiment=mine"])
    amended = Composer().amend(config, ["callbacks.n.y=${oc.env:VENDOR}"])
    assert amended.callbacks["n"].settings == dict.fromkeys("xy", "${oc.env:VENDOR}")
    run(["train", "--config-dir", str(tmp_path), "experiment=mine", "--cfg", "job", "--resolve"])
    assert "x: ${oc.env:VENDOR}" in capsys.readouterr().out

    del os.environ["VENDOR"]
    with pytest.raises(UserError, match=r"callbacks\.n\.x comes from the environment.*set VENDOR"):
        reveal(config.dump())


def test_our_own_keys_files_and_hyperparameters_are_resolved(tmp_path):
    os.environ |= {"DATA": str(tmp_path), "URL": "https://me:hunter2@host"}
    words = ["epochs='${oc.decode:${oc.env:N}}'", "mlflow.experiment=${oc.env:VENDOR}"]
    words += ["data._target_=mine.Data", "data.path=${oc.env:DATA}/a.csv", "+data.pin=${oc.env:N}"]
    words += ["model._target_=mine.Net", "model.width=${oc.env:N}", "+model.id=${oc.env:VENDOR}"]
    tree = stored(*words)
    assert (tree["epochs"], tree["mlflow"]["experiment"]) == (12, VALUE)
    assert (tree["data"]["path"], tree["data"]["pin"]) == (f"{tmp_path}/a.csv", "${oc.env:N}")
    assert (tree["model"]["width"], tree["model"]["id"]) == ("12", "${oc.env:VENDOR}")
    assert stored("data.path=${oc.env:URL}/a.csv")["data"]["path"] == "${oc.env:URL}/a.csv"


def test_an_own_launcher_gets_the_value(tmp_path):
    source = (
        "from trainshed.launchers.local import Local\n"
        "class Queue(Local):\n    class Config(Local.Config):\n        account: str\n"
    )
    fill(tmp_path, {"their_queue.py": source})
    words = ["launcher._target_=their_queue.Queue", "+launcher.account=${oc.env:VENDOR}"]
    config = Composer().config(["launcher=local", *words, f"python_path=[{tmp_path}]"])
    assert VALUE not in str(config.dump())
    assert launcher_for(config)[0].config.account == VALUE


def test_a_host_gets_the_variables_and_blanks_them_out(monkeypatch):
    config = Composer().config([OWN, "callbacks.n.x='a ${oc.env:VENDOR} b'"])
    monkeypatch.setattr(os, "environ", variables(config, []))
    assert scrubber()(f"sent {VALUE}") == "sent ***"
    assert reveal(config.dump())["callbacks"]["n"]["x"] == f"a {VALUE} b"


P = "Planted-4711"


@pytest.mark.parametrize(
    "settings",
    [
        *({key: P} for key in ("wandb_key", "databento_key", "key", "pwd", "db_pass")),
        *({key: P} for key in ("passphrase", "licenseKey", "PGPASSWORD", "bottoken", "jwt")),
        *(
            {key: P}
            for key in ("dbpass", "openaikey", "key_openai", "token_slack", "hf_token_read")
        ),
        *(
            {key: "planted"}
            for key in ("password_prod", "password2", "api_key_prod", "secret_value")
        ),
        {"login": ["me", P]},
        {"header": "Basic bWU6UGxhbnRlZC4711A="},
        {"dsn": f"bob:{P}@tcp(db:3306)/bars"},
        {"db_pass": "planted"},
        {"pin": 4711},
        {"secrets": {"vendor": "planted"}},
        {"credentials": {"aws": [{"id": "planted"}], "account": 47114711}},
        {"headers": {"Cookie": f"a=1; session={P}"}},
        {"headers": {"X-Api-Key": P}},
        {"headers": [["Cookie", P]]},
        {"headers": [f"Cookie: a=1; session={P}"]},
        {"header": f"Bearer {P}"},
        {"dsn": "host=db password=4711 user=me"},
        {"dsn": f"Server=db;Uid=me;Pwd={P};"},
        {"dsn": f"AccountName=me;AccountKey={P}=="},
        {"body": json.dumps({"token": P})},
        {"command": f"notify --password {P}"},
        {"command": ["notify", "--password", P]},
        {"url": f"https://api.telegram.org/bot123456:{P}/sendMessage"},
        {"url": f"https://discord.com/api/webhooks/1/{P}"},
        {"url": "https://push.example/hook/4711a9f8b7c6d5e4f3a2"},
        {"openai": "sk-proj-Planted4711abcdefGhijKlmnop"},
    ],
    ids=str,
)
def test_a_literal_secret_is_not_stored_and_still_arrives(settings):
    tree = conceal({"callbacks": {"n": settings}})
    assert not any(mark in str(tree).lower() for mark in ("planted", "4711"))
    assert reveal(tree) == {"callbacks": {"n": settings}}


def test_settings_that_only_sound_like_secrets_are_stored():
    settings = {"key": "close", "price_key": "Adj Close", "metric_key": "val/pinball_0.5"}
    settings |= {"keys": ["open", "val/f1"], "low_pass": "butterworth", "pad_token": 0}
    settings |= {
        "y_key": "log_return_20d",
        "password_file": "vault2.txt",
        "token_type": "bpe32k-v2",
    }
    settings |= {"max_tokens": 1000000, "tokenizer": "gpt2-large", "pin": "cpu", "bypass": "fast"}
    settings |= {"columns": ["token", "price"], "file": "/data/token=ETHUSDT/key=2024-01/a.csv"}
    settings |= {"url": "https://example.org/reports/2024-01-05?page=2"}
    tree = {"callbacks": {"auth": {"_target_": "mine.Auth", **settings}}}
    assert conceal(tree) == tree


@pytest.mark.parametrize("printed", [str, repr, json.dumps, lambda text: text.splitlines()[1]])
def test_a_secret_is_blanked_out_however_it_is_printed(printed):
    conceal({"callbacks": {"n": {"passphrase": (secret := 'it is "planted"\nand planted again')}}})
    assert "planted" not in scrubber()(printed(secret))


@pytest.mark.parametrize(
    "words",
    [
        [OWN, "callbacks.n.pwd=a planted=word!"],
        [OWN, "callbacks.n.pwd=so,planted"],
        ["+secrets.vendor=planted", "epochs=0"],
        ["wandb_key=planted-4711"],
        ["--pwd=planted"],
        ["-m", f"launcher.db_pass={P},{P}2"],
        ["launcher=ssh", "launcher.host=a", f"launcher.env=['WANDB_KEY={P}']"],
        [OWN, f"callbacks.n.key={P}", "--cfg", "job"],
    ],
    ids=str,
)
def test_no_message_repeats_a_secret(words, capsys):
    assert run(["train", *words]) == (0 if "--cfg" in words else 2)
    assert "planted" not in "".join(capsys.readouterr()).lower()


def feature(argument):
    return f"data.features=[{{_target_:mine.f,{argument}}}]"


def test_a_model_folder_and_a_features_name_hold_the_references(tmp_path):
    os.environ |= {"DESK": "fx", "ACCOUNT": "12345678"}
    words = ["model._target_=mine.Net", "+model.account=${oc.env:ACCOUNT}"]
    config = Composer().config([*words, feature("desk:${oc.env:DESK},x:'a ${oc.env:VENDOR}'")])
    (run := RunDir(tmp_path)).write_config(config)
    arguments = {"desk": "fx", "x": f"a {VALUE}"}
    details = {"settings": {"account": 12345678}, "features": [arguments], "symbols": ["fx"]}
    write_folder(run, Manifest, {}, inputs=[], outputs=[], options={}, details=details)

    assert Manifest.read(run.model).details == {
        "settings": {"account": "${oc.env:ACCOUNT}"},
        "features": [{"desk": "${oc.env:DESK}", "x": "a ${oc.env:VENDOR}"}],
        "symbols": ["fx"],  # equal to a variable by chance
    }
    assert Manifest.read(run.model).revealed()["features"] == [arguments]
    assert blanked(arguments, "features") == {"desk": "$DESK", "x": "$VENDOR"}


def as_released(config, **arguments):
    """With the values written out, as runs that are already stored have them."""
    tree = config.dump()
    tree["data"]["features"][0] |= arguments
    return RunConfig.model_validate(tree)


def test_a_run_that_stored_the_value_is_the_same_run():
    config = Composer().config([feature(f"account:${{oc.env:VENDOR}},wandb_key:{write(P)}")])
    before = as_released(config, account=VALUE, wandb_key=P)
    assert differences(identity(before), identity(config)) == []
    assert differences(identity(before), identity(Composer().amend(before, []))) == []
    os.environ["VENDOR"] = "another"
    [change] = differences(identity(before), identity(config))
    assert P not in change


def test_a_sweep_that_stored_the_value_keeps_its_trials(tmp_path):
    words = [feature("account:${oc.env:VENDOR}"), "seed=1,2", f"run_dir={tmp_path}"]
    sweep = make_sweep(Composer(), words)
    sweep.plan.trials = [
        plan_trial(as_released(trial.config, account=VALUE), trial.point, ["seed"])
        for trial in sweep.plan.trials
    ]
    sweep.record.trials = [TrialRecord(folder=t.folder, name=t.name) for t in sweep.plan.trials]
    sweep.save()
    again = make_sweep(Composer(), words).plan
    assert [trial.folder for trial in again.trials] == [t.folder for t in sweep.plan.trials]
    assert again.earlier == []
