"""As much of Docker's Engine API as the real client needs, on a socket of the test's own.

A container is a process: by default a short script, and with `sandboxed` its real command, under
bubblewrap, which shows it nothing but this Python and the mounts that the client asked for.
"""

import io
import json
import os
import re
import signal
import socketserver
import struct
import subprocess
import sys
import tarfile
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import psutil

IMAGE_ID = "sha256:" + "ab" * 32
VERSIONS = {"python": "3.12.1", "torch": "2.99.0+cu130", "lightning": "2.6.9", "trainshed": "0.0.1"}
IMAGE_FILES = ["/usr", "/bin", "/lib", "/lib64", sys.base_prefix, sys.prefix]
IMAGE_FILES += ["/etc/hosts", "/etc/ld.so.cache"]  # no /etc/passwd: an image does not know the user


class Container:
    def __init__(self, name, request):
        self.id, self.name, self.request = uuid.uuid4().hex * 2, name, request
        self.host = request["HostConfig"]
        self.process, self.connection, self.sandboxed = None, None, False
        self.started, self.drained, self.ended = (threading.Event() for _ in range(3))

    @property
    def env(self):
        return dict(word.split("=", 1) for word in self.request["Env"] or [] if "=" in word)

    @property
    def mounts(self):
        """Each target, and whether it is writable."""
        return {Path(m["Target"]): not m.get("ReadOnly") for m in self.host.get("Mounts") or []}

    def sandbox(self):
        words = ["bwrap", "--unshare-pid", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        for path in IMAGE_FILES:
            words += ["--ro-bind-try", path, path]
        for mount in sorted(self.host.get("Mounts") or [], key=lambda m: m["Target"].count("/")):
            bind = ["--ro-bind" if mount.get("ReadOnly") else "--bind", mount.get("Source")]
            words += [*(bind if mount["Type"] == "bind" else ["--tmpfs"]), mount["Target"]]
        words += ["--chdir", self.request["WorkingDir"] or "/", "--"]
        return [*words, *self.request["Entrypoint"], *self.request["Cmd"]]

    def start(self, script):
        self.sandboxed = script is None
        self.process = subprocess.Popen(
            self.sandbox() if self.sandboxed else ["sh", "-c", script],
            env={"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"} | self.env,
            stdin=subprocess.PIPE if self.request["OpenStdin"] else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
        )
        self.started.set()

    def processes(self):
        with suppress(psutil.Error):
            if self.process and self.process.returncode is None:
                top = psutil.Process(self.process.pid)
                return [top, *top.children(recursive=True)]
        return []

    def send(self, signum):
        """To the main process, as an init does. A kill ends them all."""
        everyone = self.processes()
        main = everyone[2:3] if self.sandboxed else everyone[:1]  # after bwrap and its init
        for process in everyone if signum == signal.SIGKILL else main:
            with suppress(psutil.Error):
                process.send_signal(signum)

    def feed(self, stream):
        with suppress(OSError, ValueError):
            while block := stream.read1(1 << 16):
                self.process.stdin.write(block)
        if self.request["StdinOnce"]:
            self.process.stdin.close()

    def relay(self):
        """Like an engine, read on when the client has gone."""
        while block := os.read(self.process.stdout.fileno(), 1 << 16):
            with suppress(OSError):
                self.connection.sendall(struct.pack(">BxxxI", 1, len(block)) + block)
        self.process.stdout.close()
        self.process.wait()
        self.drained.set()


class Engine(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, path):
        super().__init__(str(path), Handler)
        self.info = {"NCPU": 64, "SecurityOptions": ["name=seccomp,profile=builtin"]}
        self.images, self.versions = {"trainshed"}, dict(VERSIONS)
        self.sandboxed = False
        self.script = "exit 0"  # what a container does unless it is sandboxed
        self.start_error = None
        self.busy = 0  # removals to refuse, as while one is under way
        self.created, self.containers, self.calls, self.context = [], {}, [], None

    @property
    def runs(self):
        """The containers that were made for a run, without rehearsals and checks."""
        return [container for container in self.created if container.name.startswith("trainshed-")]

    def find(self, word):
        return next((c for c in list(self.containers.values()) if word in (c.id, c.name)), None)

    def script_for(self, container):
        if self.sandboxed:
            return None
        is_rehearsal = "-c" in container.request["Cmd"]
        return f"echo '{json.dumps(self.versions)}'" if is_rehearsal else self.script

    def see_to_its_end(self, container):
        container.relay()
        if container.host["AutoRemove"]:
            self.containers.pop(container.id, None)
        container.ended.set()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may be killed
            super().handle_error(request, address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def route(self):
        url = urlsplit(self.path)
        path, self.query = re.sub(r"^/v[\d.]+", "", unquote(url.path)), dict(parse_qsl(url.query))
        self.body = self.read_body()
        self.server.calls.append(f"{self.command} {path}")
        match path.strip("/").split("/"):
            case ["_ping"]:
                self.answer(200)
            case ["info"]:
                self.answer(200, self.server.info)
            case ["images", *words, "json"] if "/".join(words) in self.server.images:
                self.answer(200, {"Id": IMAGE_ID})
            case ["images", *words, "json"]:
                self.refuse(404, f"No such image: {'/'.join(words)}")
            case ["build"]:
                self.server.context = tarfile.open(fileobj=io.BytesIO(self.body))  # noqa: SIM115
                self.answer(200, {"stream": "received\n"})
            case ["containers", "create"]:
                self.create(json.loads(self.body))
            case ["containers", word, *verb] if container := self.server.find(word):
                getattr(self, verb[0] if verb else "remove")(container)
            case _:
                self.refuse(404, f"No such container: {path}")

    do_GET = do_HEAD = do_POST = do_DELETE = route

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            chunks.append(chunk)
        return b"".join(chunks)

    def answer(self, code, value=None):
        body = b"" if value is None else json.dumps(value).encode()
        self.begin(code, {"Content-Type": "application/json", "Content-Length": len(body)})
        self.wfile.write(body)

    def begin(self, code, headers):
        self.send_response(code)
        for name, value in {"Api-Version": "1.41", "Ostype": "linux", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def refuse(self, code, message):
        self.answer(code, {"message": message})

    def create(self, request):
        container = Container(self.query.get("name", "unnamed"), request)
        sources = [m["Source"] for m in container.host.get("Mounts") or [] if m["Type"] == "bind"]
        if request["Image"] not in self.server.images:
            self.refuse(404, f"No such image: {request['Image']}")
        elif "name" in self.query and self.server.find(container.name):
            self.refuse(409, f'Conflict. The container name "/{container.name}" is already in use')
        elif missing := [source for source in sources if not Path(source).exists()]:
            self.refuse(400, f"bind source path does not exist: {missing[0]}")
        else:
            self.server.created.append(container)
            self.server.containers[container.id] = container
            self.answer(201, {"Id": container.id, "Warnings": []})

    def attach(self, container):
        container.connection, self.close_connection = self.connection, True
        self.begin(101, {"Connection": "Upgrade", "Upgrade": "tcp"})
        container.started.wait()
        if container.process:
            if self.query.get("stdin"):
                feed = (self.connection.dup().makefile("rb"),)  # outlives this handler's own
                threading.Thread(target=container.feed, args=feed, daemon=True).start()
            container.drained.wait()

    def wait(self, container):
        self.begin(200, {"Content-Type": "application/json", "Connection": "close"})
        container.ended.wait()
        code = container.process.returncode if container.process else 128
        self.wfile.write(json.dumps({"StatusCode": code if code >= 0 else 128 - code}).encode())

    def start(self, container):
        if error := self.server.start_error:
            self.server.containers.pop(container.id)
            self.refuse(500, error)
            container.started.set()
            container.ended.set()
            return
        container.start(self.server.script_for(container))
        threading.Thread(target=self.server.see_to_its_end, args=(container,), daemon=True).start()
        self.answer(204)

    def kill(self, container):
        if not container.processes():
            self.refuse(409, f"container {container.name} is not running")
            return
        container.send(signal.Signals["SIG" + self.query.get("signal", "KILL").removeprefix("SIG")])
        self.answer(204)

    def remove(self, container):
        if self.server.busy:
            self.server.busy -= 1
            self.refuse(409, f"removal of container {container.name} is already in progress")
            return
        container.send(signal.SIGKILL)
        if container.process:
            container.ended.wait()
        self.server.containers.pop(container.id, None)
        self.answer(204)


@contextmanager
def serving(path):
    with Engine(path) as engine:
        threading.Thread(target=engine.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield engine
        finally:
            engine.shutdown()
            for container in engine.created:
                container.send(signal.SIGKILL)
