"""Read an MLflow store, and run a real server on loopback."""

import os
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress

from tests.support.training import status, wait_for
from trainshed.tracking.client import connect
from trainshed.tracking.store import store_uri


def mirrored(experiment="trainshed"):
    client = connect()
    found = client.get_experiment_by_name(experiment)
    return client.search_runs([found.experiment_id]) if found else []


def steps(run, key):
    return sorted(m.step for m in connect().get_metric_history(run.info.run_id, key))


def history(run, key):
    """Pairs of step and value, in the order in which the UI draws them."""
    points = connect().get_metric_history(run.info.run_id, key)
    return [(m.step, m.value) for m in sorted(points, key=lambda m: (m.step, m.timestamp))]


def run_of(folder):
    return connect().get_run(status(folder)["mlflow_run_id"])


def collect_garbage():
    """`mlflow gc`: what is deleted is removed for good."""
    from mlflow import set_tracking_uri
    from mlflow.cli import gc

    try:
        gc(
            ["--backend-store-uri", store_uri(), "--tracking-uri", store_uri()],
            standalone_mode=False,
        )
    finally:
        set_tracking_uri(None)


def as_in_a_new_process():
    """MLflow remembers where each run's artifacts are for as long as a process lives."""
    from mlflow.tracking._tracking_service import utils

    utils._artifact_repos_cache.clear()


def artifacts(run):
    return {entry.path for entry in connect().list_artifacts(run.info.run_id)}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=30) as response:
        return response.read()


class Server:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        options = f"server --host 127.0.0.1 --port {self.port} --workers 1".split()
        store = ["--backend-store-uri", f"sqlite:///{self.folder}/server.db"]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", *options, *store],
            cwd=self.folder,
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            start_new_session=True,
        )
        wait_for(lambda: answers(f"{self.url}/health"), self.process)

    def signal(self, signum):
        os.killpg(self.process.pid, signum)

    def stop(self):
        if self.process:
            self.signal(signal.SIGKILL)
            self.process.wait()
            self.process = None
