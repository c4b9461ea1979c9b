import pytest

from trainshed.cli.main import run


@pytest.fixture
def compare(capsys):
    """What `trainshed compare` says, with its lines unwrapped."""

    def said(*words, code=0):
        capsys.readouterr()
        found = run(["compare", *map(str, words)])
        text = " ".join("".join(capsys.readouterr()).split())
        assert found == code, text
        return text

    return said
