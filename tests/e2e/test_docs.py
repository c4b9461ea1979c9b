"""The docs' commands, links and examples are run, so that they cannot drift."""

import re
import shlex

import pytest

from tests.support.training import ROOT, command, result
from trainshed.cli.train import parse_flags
from trainshed.config.compose import Composer
from trainshed.sweeps.sweep import make_sweep

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TRAINS = re.compile(r"^(?:scripts/train|python train\.py|trainshed train) (.*)", re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere_and_commands_compose(page):
    text = page.read_text().replace("\\\n", " ")
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    for line in TRAINS.findall(text):
        flags = parse_flags(shlex.split(line, comments=True))
        if flags.multirun:
            assert make_sweep(Composer(), flags.overrides).examples()
        elif not flags.config_dir:
            assert Composer().config(flags.overrides).model


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_example_forecaster_trains_under_the_example_launcher(tmp_path):
    text = (ROOT / "docs/extending.md").read_text()
    for name, content in re.findall(r"```\w+\n# (my_conf/\S+)\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    words = ["--config-dir", "my_conf", "model=mlp", "launcher=niced", "run_dir=run"]
    words += ["debug=fast", "launcher.in_process=false"]
    code, output = command("train", *words, cwd=tmp_path)
    assert code == 0, output
    assert result(tmp_path / "run")["model"] == "mlp"
