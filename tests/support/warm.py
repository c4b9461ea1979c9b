"""Fork MLflow's mirror and the check of a config from a process that has done their imports.

Each takes seconds to start and a moment to work. A small client stands in its place: it hands over
its streams, folder and environment, and ends as the fork ends. Workers always start for real.

As a program, this file is that client (`ask`), the server (`serve`), or the `trainshed` command
with both helpers forked (`trainshed`).
"""

import gc
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

PROGRAM = [sys.executable, "-P", __file__]
HELPERS = [
    [sys.executable, "-P", "-m", "trainshed.tracking.mirror"],
    [sys.executable, "-P", "-m", "trainshed.tracking"],  # the mirror of the first release
    [sys.executable, "-P", "-m", "trainshed.worker", "--check"],
]
IMPORTS = [
    "trainshed.tracking.client",  # first: it sets what MLflow reads on import
    "mlflow.pyfunc",
    "mlflow.store.tracking.sqlalchemy_store",
    "trainshed.engine.fit",
    "trainshed.report.page",
    "trainshed.tracking.sync",
    "trainshed.worker.work",
]


class Server(ExitStack):
    """It starts when it is first needed, as it would have before any test changed the process."""

    def __init__(self):
        super().__init__()
        self._options, self._address = {"env": dict(os.environ), "cwd": str(Path.cwd())}, None
        self._lock = threading.Lock()

    def address(self):
        with self._lock:
            self._address = self._address or self._start()
        return self._address

    def _start(self):
        address = f"{self.enter_context(tempfile.TemporaryDirectory(dir='/tmp'))}/socket"
        with socket.create_server(address, family=socket.AF_UNIX) as listener:
            self.enter_context(
                subprocess.Popen(
                    [*PROGRAM, "serve", str(listener.fileno())],
                    stdin=subprocess.PIPE,  # the server ends when this closes
                    stdout=subprocess.DEVNULL,
                    pass_fds=[listener.fileno()],
                    **self._options,
                )
            )
        return address


def forking_popen(address):
    """A `subprocess.Popen` that sends the helpers to the server at `address()`."""

    class Popen(subprocess.Popen):
        def __init__(self, args, *more, **options):
            if args in HELPERS:
                args = [*PROGRAM, "ask", address(), *args[3:]]
            super().__init__(args, *more, **options)

    return Popen


@contextmanager
def forked_helpers():
    """Commands in this process fork their helpers. Yields the server."""
    from unittest import mock

    with Server() as server, mock.patch("subprocess.Popen", forking_popen(server.address)):
        yield server


def trainshed(address, *words):
    from trainshed.cli.main import main

    subprocess.Popen = forking_popen(lambda: address)
    main(list(words))


def ask(address, *words):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps([words, str(Path.cwd()), dict(os.environ)]).encode() + b"\n")
        sys.exit(server.recv(1)[0])


def serve(descriptor):
    """It also serves a release's code, so it uses nothing of trainshed but IMPORTS."""
    _exit_after(lambda: os.read(0, 1))
    gc.disable()
    for name in IMPORTS:
        import_module(name)
    gc.freeze()  # or each fork would copy every page as it collects
    gc.enable()
    listener = socket.socket(fileno=int(descriptor))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that its children need no reaping
    while True:
        with listener.accept()[0] as client:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return _run_for(client)


def _run_for(client):
    """A helper dies with its parent, which here lives for as long as the client does."""
    streams = socket.recv_fds(client, 1, 3)[1]
    words, folder, env = json.loads(client.makefile().readline())
    if pid := os.fork():
        _exit_after(lambda: client.recv(1))
        client.send(bytes([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) % 256]))
        os._exit(0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = words
    runpy.run_module(words[0], run_name="__main__")


def _exit_after(wait):
    threading.Thread(target=lambda: (wait(), os._exit(0)), daemon=True).start()


if __name__ == "__main__":
    {"ask": ask, "serve": serve, "trainshed": trainshed}[sys.argv[1]](*sys.argv[2:])
