"""Data goes to a real host once."""

import glob
from pathlib import Path

import pytest

from tests.support.projects import fill, names
from trainshed.launchers.remote.host import Host
from trainshed.launchers.remote.job import SendContext
from trainshed.launchers.remote.upload import send_path

pytestmark = pytest.mark.service


def test_only_what_is_new_is_sent_and_earlier_versions_stay(sshd, tmp_path):
    host, said = Host("a", str(sshd.config)), []

    def send(path, **options):
        workdir = f"{sshd.a.home}/work [1]"
        return send_path(host, workdir, str(path), SendContext(said.append), **options)

    fill(
        bars := tmp_path / "bars", {"-a b.csv": "1", "#deep/c\n.csv": "2", "d.txt": "3", ".env": ""}
    )
    fill(bars, {"kaggle.json": "", "secrets/aws.json": ""})
    (bars / "link.csv").symlink_to(bars / "d.txt")
    first = Path(send(bars))
    assert names(first) == {"-a b.csv", "#deep/c\n.csv", "d.txt", "link.csv"}
    (bars / "d.txt").touch()
    assert (send(bars), len(said)) == (str(first), 1)

    fill(bars, {"d.txt": "4"})
    second = Path(send(bars))
    assert [(each / "d.txt").read_text() for each in (first, second)] == ["3", "4"]
    assert (first / "-a b.csv").samefile(second / "-a b.csv")

    (second / "d.txt").write_text("5")
    send(bars, verify=True)
    assert (second / "d.txt").read_text() == "4"

    (match,) = map(Path, glob.glob(send(bars / "-*.csv")))  # noqa: PTH207
    assert names(match.parent) == {"-a b.csv"}
