"""Both tasks in real flows, against a Prefect server of the tests' own."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.support.training import (
    ROOT,
    callback,
    checkpoint,
    finish,
    status,
    wait_for,
)

WAITING = "launcher._target_=tests.support.flows.Waiting"
SECRET = "correct-horse-battery"


@contextmanager
def python(*words, env, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
    process = subprocess.Popen([sys.executable, *words], env=env, cwd=ROOT, text=True, **options)
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


def without_prefect_settings():
    return {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_", "DO_NOT_TRACK"))}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "PREFECT_HOME": str(tmp_path_factory.mktemp("prefect")),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
    }
    api = httpx.Client(base_url=settings["PREFECT_API_URL"], trust_env=False, timeout=60)
    api.settings = settings

    def answers():
        with suppress(httpx.TransportError):
            return api.get("/health").is_success

    start = ["server", "start", "--host=127.0.0.1", f"--port={port}", "--no-services", "--no-ui"]
    env = without_prefect_settings() | settings
    with python("-m", "prefect", *start, env=env, stdout=None) as process, api:
        wait_for(answers, process)
        yield api


@pytest.fixture
def flow(server):
    env = without_prefect_settings() | server.settings | {"DIARY_TOKEN": SECRET}
    return lambda *words: python("-m", "tests.support.flows", *words, env=env)


def newest_flow_run(server):
    return server.post("/flow_runs/filter", json={"sort": "START_TIME_DESC", "limit": 1}).json()[0]


def logs_of(server, flow_run):
    query = {"logs": {"flow_run_id": {"any_": [flow_run["id"]]}}}
    return [row["message"] for row in server.post("/logs/filter", json=query).json()]


@pytest.mark.service
def test_a_failure_raises_with_the_logs_tail_and_a_retry_resumes(server, flow, outputs):
    crash = "callbacks.once._target_=tests.support.flaky.CrashOnce"
    words = ["checkpoint.every_steps=4", crash, *callback("Diary", token=SECRET)]
    with flow("retried", *words) as process:
        code, output = finish(process)
    assert code == 0, output
    [folder], [config] = (outputs / "runs").iterdir(), outputs.glob("configs/*/config.yaml")
    assert f"finished in {folder} after 30 steps" in output
    assert status(folder)["attempt"] == 2

    flow_run = newest_flow_run(server)
    logs = logs_of(server, flow_run)
    assert flow_run["state_type"] == "COMPLETED"
    [failure] = [line for line in logs if "RunError" in line]
    assert 'raise ConnectionError("planted")' in failure.partition("The end of its log:")[2]
    assert sum(line.startswith("epoch 1/3  train_loss") for line in logs) == 1  # not begun anew
    assert "logging in with ***, 21 letters" in logs
    assert logs.count(f"Run: {folder}") == 2  # the launcher says it, and train.log does not hold it
    assert "${oc.env:DIARY_TOKEN}" in config.read_text()
    assert SECRET not in "".join([output, config.read_text(), *logs])


@pytest.mark.service
@pytest.mark.parametrize("how", ["called", "submitted"])
def test_a_cancelled_flow_stops_the_run_with_a_checkpoint(flow, outputs, tmp_path, how):
    with flow(how, *callback("Pause", step=13, flag=tmp_path / "flag")) as process:
        wait_for((tmp_path / "flag").exists, process)
        process.terminate()  # as Prefect's runner cancels
        assert finish(process)[0]
    [folder] = (outputs / "runs").iterdir()
    assert (status(folder)["state"], checkpoint(folder)["trainshed"]["step"]) == ("stopped", 13)


@pytest.mark.service
@pytest.mark.parametrize("by", ["signal", "server"])
def test_a_submitted_task_hears_of_it_too_and_is_not_retried(server, flow, outputs, by):
    with flow("submitted", WAITING) as process:
        log = wait_for(lambda: next(outputs.glob("runs/*/train.log"), None), process)
        wait_for(lambda: "waiting" in log.read_text(), process)
        if by == "signal":
            process.terminate()
        else:
            url = f"/flow_runs/{newest_flow_run(server)['id']}/set_state"
            server.post(url, json={"state": {"type": "CANCELLING"}}).raise_for_status()
        assert finish(process)[0]
    assert "asked to stop" in log.read_text()
    assert (status(log.parent)["state"], status(log.parent)["attempt"]) == ("stopped", 1)


@pytest.mark.service
def test_a_timeout_stops_the_run_and_the_flows_retry_takes_it_up(flow, outputs):
    with flow("hurried", WAITING) as process:
        assert finish(process)[0] == 1
    [folder] = (outputs / "runs").iterdir()
    assert (status(folder)["state"], status(folder)["attempt"]) == ("stopped", 2)


def test_without_the_extra_the_import_names_the_fix_and_telemetry_is_off_by_then():
    script = (
        "import os, sys; sys.modules['prefect'] = None\n"
        "try: import trainshed.prefect\n"
        "except ImportError as error:\n"
        "    print(error, os.environ['DO_NOT_TRACK'], 'torch' in sys.modules)"
    )
    with python("-c", script, env=without_prefect_settings()) as process:
        assert finish(process)[1].endswith("pip install '.[prefect]' 1 False\n")
