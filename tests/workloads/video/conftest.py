import pytest

from tests.support.videos import write_collection


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Fifteen entries, of which the 5th, 10th and 15th are too short."""
    return write_collection(tmp_path_factory.mktemp("clips"), 15)
