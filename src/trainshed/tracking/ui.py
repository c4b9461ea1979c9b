"""MLflow's UI on the store in use, reachable from this machine only."""

import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from contextlib import closing, suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

from trainshed.errors import RunError, UserError
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import find_run, find_sweep, runs_in
from trainshed.runs.sweep_record import read_record
from trainshed.tracking.store import Cursor, mlflow_environment, shown_store, sqlite_file, store_uri

HOST = "127.0.0.1"
USUAL_PORTS = range(5000, 5020)
START = "/ranked"  # the page of start_page.py


def serve(word: str | None, port: int | None, *, browser: bool) -> None:
    """`word` names a run or a sweep. Returns when the server has ended."""
    if (file := sqlite_file()) and not file.exists():
        raise UserError(
            f"There is no MLflow store at {file}. Train a run here first, or set TRAINSHED_OUTPUTS."
        )
    identifier = _identifier(word) if word else None
    if store_uri().startswith(("http://", "https://", "databricks")):
        print(f"MLFLOW_TRACKING_URI names a server, which has its own UI: {shown_store()}")
        if store_uri().startswith("http") and (url := _view_on_server(identifier)):
            _show(f"The ranked runs: {url}", url, browser=browser)
        return
    server = _start_server(port := _free_port(port))
    for signum in (signal.SIGTERM, signal.SIGHUP):  # so that the server is ended below
        signal.signal(signum, lambda signum, _: sys.exit(128 + signum))
    try:
        _wait_until_up(server, port)
        url = f"http://{HOST}:{port}{START}" + (f"/{identifier}" if identifier else "")
        _show(f"MLflow's UI for {shown_store()}: {url}\nCtrl-C ends it.", url, browser=browser)
        server.wait()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def _identifier(word: str) -> str:
    sweep = find_sweep(word)
    home = RunDir(sweep) if sweep else find_run(word)
    sent = filter(None, (Cursor.load(run).run_id for run in (runs_in(sweep) if sweep else [home])))
    if not (run_id := next(sent, None)):
        raise UserError(f"{home.shown} is not in MLflow. Send it with `{home.command('sync')}`.")
    return read_record(sweep).id if sweep else run_id


def _show(message: str, url: str, *, browser: bool) -> None:
    print(message, flush=True)
    if browser and (sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}):
        webbrowser.open(url)


def _view_on_server(identifier: str | None) -> str | None:
    from trainshed.tracking.client import connect, describe_error  # slow: it imports MLflow
    from trainshed.tracking.view import save_view, view_of

    try:
        if not (view := view_of(client := connect(), identifier)):
            return None
        route = save_view(client, view)
    except Exception as error:  # the server is down, or lets this user only read
        print(f"No ranked view was saved there ({describe_error(error)}).")
        return None
    parts = urlsplit(store_uri())
    host = parts.netloc.rpartition("@")[2]  # without a user and a password
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}/{route}"


def _start_server(port: int) -> subprocess.Popen[bytes]:
    env = {
        "MLFLOW_BACKEND_STORE_URI": store_uri(),  # not an argument: it may hold a password
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # with one worker: 2 processes, not 16
        "PYTHONWARNINGS": "ignore",
    }
    options = ["--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    quiet = ["--uvicorn-opts", "--log-level warning --no-access-log"]
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--app-name", "trainshed"]
    return subprocess.Popen(
        [*command, *options, *quiet],
        env=os.environ | mlflow_environment() | env,
        start_new_session=True,
    )


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else USUAL_PORTS:
        with socket.socket() as probe, suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((HOST, port))
            return port
    raise UserError(f"Port {wanted or USUAL_PORTS[0]} is in use. Name another with --port.")


def _wait_until_up(server: subprocess.Popen[bytes], port: int) -> None:
    while server.poll() is None:
        with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=60)) as connection:
            connection.request("GET", "/health")
            connection.getresponse()
            return
        time.sleep(0.2)
    raise RunError(f"MLflow's server ended with code {server.returncode}; its output is above.")
