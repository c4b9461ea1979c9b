import os

import pytest

from trainshed.config.secrets import conceal, reveal, scrubber
from trainshed.errors import UserError


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {"HF_TOKEN": "hf_abcdefgh", "TOKENIZERS": "parallel"})


@pytest.mark.parametrize(
    "text",
    [
        "s3://AKIA:hunter2/x+y@bucket/bars.csv",
        "https://host/bars.csv?X-Amz-Signature=hunter2&a=1",
        "postgresql://me:hunter2@db:5432/mlflow",
        "+API_KEY = 'hunter2'",
        "callbacks.slack.token=hunter2",
    ],
)
def test_secrets_are_blanked_out(text):
    assert "hunter2" not in scrubber()(text)


@pytest.mark.parametrize(
    "text", ["http://localhost:5000/a@b", "ssh://me@host", "parallel", "tokens=1234567"]
)
def test_other_text_is_left_alone(text):
    assert scrubber()(text) == text


def test_a_config_holds_references_and_gets_its_secrets_back():
    tree = {
        "data": {"path": "s3://me:hunter2@bucket/x", "symbols": ["ES"]},
        "callbacks": {"a": {"api_key": "xyz", "header": "Bearer hf_abcdefgh", "b": "hf_abcdefgh"}},
    }
    stored = conceal(tree)
    assert not any(secret in str(stored) for secret in ("hunter2", "xyz", "hf_abc"))
    assert stored["callbacks"]["a"]["b"] == "${oc.env:HF_TOKEN}"
    assert conceal(stored) == stored
    assert reveal(stored) == tree
    del os.environ["TRAINSHED_SECRET_DATA_PATH"]
    with pytest.raises(UserError, match=r"data\.path is a secret"):
        reveal(stored)


@pytest.mark.parametrize(
    "settings",
    [
        {"slackToken": "4711"},
        {"api_keys": ["4711"]},
        {"password": 4711},
        {"headers": {"Authorization": "Basic 4711"}},
        {"url": "https://hooks.slack.com/services/T0/4711"},
    ],
)
def test_common_names_of_secrets(settings):
    assert "4711" not in str(conceal({"callbacks": {"mine": settings}}))


def test_two_values_of_one_key_stay_two():
    first, second = conceal({"token": "a"}), conceal({"token": "b"})
    assert (reveal(first), reveal(second)) == ({"token": "a"}, {"token": "b"})


def test_a_weak_password_that_is_a_word_of_the_config_changes_nothing():
    os.environ["POSTGRES_PASSWORD"] = "trainshed"
    tree = {"callbacks": {"a": {"_target_": "trainshed.A"}}, "mlflow": {"experiment": "trainshed"}}
    assert conceal(tree) == tree
