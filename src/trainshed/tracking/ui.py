"""MLflow's UI on the store in use, reachable from this machine only."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from contextlib import closing, suppress
from http.client import HTTPConnection

from trainshed.errors import RunError, UserError
from trainshed.tracking.store import mlflow_environment, shown_store, sqlite_file, store_uri

HOST = "127.0.0.1"
USUAL_PORTS = range(5000, 5020)


def serve(port: int | None, *, browser: bool) -> None:
    """Returns when the server has ended."""
    if store_uri().startswith(("http://", "https://", "databricks")):
        print(f"MLFLOW_TRACKING_URI names a server, which has its own UI: {shown_store()}")
        return
    if (file := sqlite_file()) and not file.exists():
        raise UserError(
            f"There is no MLflow store at {file}. Train a run here first, or set TRAINSHED_OUTPUTS."
        )
    port = _free_port(port)
    env = {
        "MLFLOW_BACKEND_STORE_URI": store_uri(),  # not an argument: it may hold a password
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # with one worker: 2 processes, not 16
        "PYTHONWARNINGS": "ignore",
    }
    options = ["--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    quiet = ["--uvicorn-opts", "--log-level warning --no-access-log"]
    command = [sys.executable, "-P", "-m", "mlflow", "server", *options, *quiet]
    server = subprocess.Popen(
        command, env=os.environ | mlflow_environment() | env, start_new_session=True
    )
    for signum in (signal.SIGTERM, signal.SIGHUP):  # so that the server is ended below
        signal.signal(signum, lambda signum, _: sys.exit(128 + signum))
    try:
        runs = f"experiments/{_newest_experiment(server, port)}/runs"
        url = f"http://{HOST}:{port}/#/{runs}?workflowType=machine_learning"
        print(f"MLflow's UI for {shown_store()}: {url}\nCtrl-C ends it.", flush=True)
        if browser and (sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}):
            webbrowser.open(url)
        server.wait()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else USUAL_PORTS:
        with socket.socket() as probe, suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((HOST, port))
            return port
    raise UserError(f"Port {wanted or USUAL_PORTS[0]} is in use. Name another with --port.")


def _newest_experiment(server: subprocess.Popen[bytes], port: int) -> str:
    """Asked again until the server is up."""
    path = "/api/2.0/mlflow/experiments/search?max_results=1&order_by=creation_time+DESC"
    while server.poll() is None:
        with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=60)) as connection:
            connection.request("GET", path)
            found = json.load(connection.getresponse()).get("experiments", [])
            return found[0]["experiment_id"] if found else "0"
        time.sleep(0.2)
    raise RunError(f"MLflow's server ended with code {server.returncode}; its output is above.")
