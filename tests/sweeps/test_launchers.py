"""Sweeps on real ssh hosts and a real Slurm."""

import pytest
import yaml

from tests.support.slurm import jobs
from tests.support.training import NO_MLFLOW, TOY, attempts, callback, started, wait_for
from tests.sweeps.reading import family, states, trials
from trainshed.cli.main import run

pytestmark = [pytest.mark.service, pytest.mark.usefixtures("quick_check")]

SWEEP = ["train", "-m", *TOY, "epochs=1"]


def test_a_pool_of_two_hosts_trains_on_while_the_sweep_is_dead(sshd, tmp_path):
    folder, flag = tmp_path / "sweep", tmp_path / "flag"
    words = [*sshd.words(["a", "b"]), "seed=range(3)", "epochs=2", f"run_dir={folder}"]
    flag.touch()
    with started(*SWEEP, *words, *callback("Pause", step=0, flag=flag)) as process:
        wait_for(lambda: len(sshd.a.runs()) == len(sshd.b.runs()) == 1, process)
        wait_for(lambda: states(folder) == ["running"] * 2, process)
    flag.unlink()
    assert run(["resume", str(folder)]) == 0
    assert [(t["state"], t["attempt"]) for t in trials(folder).values()] == [("finished", 1)] * 3
    assert sorted(len(host.runs()) for host in (sshd.a, sshd.b)) == [1, 2]
    parent, nested = family()
    assert [each.info.status for each in (parent, *nested)] == ["FINISHED"] * 4
    assert all(each["mlflow_run_id"] for each in trials(folder).values())


def test_a_dry_run_needs_no_host_to_answer(sshd, capsys):
    sshd.a.cut()
    assert run([*SWEEP, *sshd.words("a"), "seed=0,1", "dry_run=true"]) == 0
    assert [plan["host"] for plan in yaml.safe_load(capsys.readouterr().out)["trials"]] == ["a"] * 2


def test_slurm_holds_the_jobs_of_a_sweep_at_once(slurm, tmp_path):
    folder, flag = tmp_path / "sweep", tmp_path / "flag"
    words = ["launcher=slurm", "hardware.threads=1", "parallel=auto", NO_MLFLOW, "seed=range(3)"]
    flag.touch()
    with started(*SWEEP, *words, f"run_dir={folder}", *callback("Pause", step=0, flag=flag)) as p:
        wait_for(lambda: len(jobs()) == 3 and states(folder) == ["queued", "running", "running"], p)
        flag.unlink()
        output = p.communicate(timeout=600)[0]
    assert (p.returncode, states(folder)) == (0, ["finished"] * 3), output
    assert [len(attempts(each["dir"])) for each in trials(folder).values()] == [1] * 3
    assert (folder / "leaderboard.csv").read_text().count("seed=") >= 3
