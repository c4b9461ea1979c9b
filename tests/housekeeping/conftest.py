import io

import pytest

from trainshed.cli.main import run


@pytest.fixture
def say(capsys):
    """Run a command, check its exit code, and return all that it printed."""

    def say(*words, code=0):
        capsys.readouterr()
        exit_code = run(list(map(str, words)))
        printed = "".join(capsys.readouterr())
        assert exit_code == code, printed
        return printed

    return say


@pytest.fixture
def answer(monkeypatch):
    """Put a terminal on standard input, on which this is typed."""

    def answer(text):
        terminal = io.StringIO(text)
        terminal.isatty = lambda: True
        monkeypatch.setattr("sys.stdin", terminal)

    return answer
