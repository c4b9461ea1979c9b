import pytest

from tests.support.training import without_charts
from trainshed.config.compose import Composer


@pytest.fixture(autouse=True, scope="module")
def no_drawing():
    """Charts would cost more than these runs do. The contract test draws them."""
    with without_charts():
        yield


@pytest.fixture(scope="module")
def composed_once():
    """Hydra is a third of a tiny run. test_config.py and the contract test go through it."""
    defaults = Composer().config(["model=gnn_xgboost"])

    def config(composer, words):
        assert words[0] == "model=gnn_xgboost"
        return composer.amend(defaults, words[1:])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Composer, "config", config)
        yield
