"""MLflow's UI on the store in use, reachable from this machine only."""

import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from contextlib import suppress

from trainshed.config.errors import RunError, UserError
from trainshed.tracking.store import environment, shown_store, sqlite_file, store_uri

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
    }
    options = ["--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    quiet = ["--uvicorn-opts", "--log-level warning --no-access-log"]
    command = [sys.executable, "-P", "-m", "mlflow", "server", *options, *quiet]
    server = subprocess.Popen(command, env=os.environ | environment() | env, start_new_session=True)
    for signum in (signal.SIGTERM, signal.SIGHUP):  # so that the server is ended below
        signal.signal(signum, lambda signum, _: sys.exit(128 + signum))
    try:
        _wait_until_up(server, port)
        url = f"http://{HOST}:{port}/#/experiments"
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


def _wait_until_up(server: subprocess.Popen[bytes], port: int) -> None:
    while server.poll() is None:
        with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
            return
        time.sleep(0.2)
    raise RunError(f"MLflow's server ended with code {server.returncode}; its output is above.")
