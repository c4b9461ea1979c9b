"""A real sshd on loopback, with its own keys and config. The fixture is in conftest.py."""

import getpass
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.needs import require
from tests.support.training import wait_for
from trainshed.config.overrides import write

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/bin:/sbin")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def make_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


class Server:
    """One host. Programs in `bin` come first on its PATH."""

    def __init__(self, folder, name, authorized_keys):
        self.name, self.port, self.folder = name, free_port(), folder / name
        self.bin, self.home = self.folder / "bin", self.folder / "home"
        for path in (self.bin, self.home):
            path.mkdir(parents=True)
        self.key = make_key(self.folder / "key")
        (self.folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {self.folder}/key\nPidFile none\n"
            f"AuthorizedKeysFile {authorized_keys}\nUsePAM no\nStrictModes no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            'ForceCommand cd && eval "$SSH_ORIGINAL_COMMAND"\n'
            f"SetEnv HOME={self.home} OMP_NUM_THREADS=1 PATH={self.bin}:/usr/bin:/bin\n"
        )
        self.process = None

    def start(self):
        log = self.folder / "log"
        self.process = subprocess.Popen([SSHD, "-D", "-f", self.folder / "config", "-E", log])
        wait_for(lambda: listens(self.port), self.process, seconds=30)

    def cut(self):
        """End the server and its connections. Detached jobs go on."""
        if self.process:
            server = psutil.Process(self.process.pid)
            server.suspend()  # or it could take one more connection
            for process in server.children(recursive=True):
                with suppress(psutil.Error):
                    if process.name().startswith("sshd"):
                        process.kill()
            self.process.kill()
            self.process.wait()
            self.process = None

    def jobs(self):
        """The processes that came from this server's logins."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.home):
                    found.append(process)
        return found

    def vanish(self):
        self.cut()
        for process in self.jobs():
            with suppress(psutil.Error):
                process.kill()

    def runs(self, workdir="trainshed-work"):
        return sorted((self.home / workdir / "runs").glob("*"))


class Hosts:
    """The hosts `a` and `b`, as the ssh config in `config` names them."""

    def __init__(self, folder):
        self.config = folder / "ssh config"
        make_key(folder / "id")
        self.a, self.b = (Server(folder, name, folder / "id.pub") for name in "ab")
        servers = (self.a, self.b)
        known = "".join(f"[127.0.0.1]:{server.port} {server.key}" for server in servers)
        (folder / "known_hosts").write_text(known)
        self.config.write_text(
            "".join(f"Host {server.name}\n  Port {server.port}\n" for server in servers)
            + f"Host *\n  HostName 127.0.0.1\n  User {getpass.getuser()}\n  IdentitiesOnly yes\n"
            f"  IdentityFile {folder}/id\n  IdentityAgent none\n"
            f"  UserKnownHostsFile {folder}/known_hosts\n  GlobalKnownHostsFile /dev/null\n"
        )

    def words(self, host="a", launcher="ssh"):
        """Overrides that send a run to a host, or to a list of them."""
        return [
            f"launcher={launcher}",
            f"launcher.host={write(host)}",
            f"launcher.ssh_config={write(self.config)}",
            f"launcher.python={write(sys.executable)}",
        ]


@contextmanager
def hosts():
    require(SSHD and shutil.which("rsync"), "no sshd or rsync: install openssh-server and rsync")
    with suppress(PermissionError):  # only root's sshd needs it
        Path("/run/sshd").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="sshd-", ignore_cleanup_errors=True) as folder:
        hosts = Hosts(Path(folder))
        try:
            hosts.a.start()
            hosts.b.start()
            yield hosts
        finally:
            hosts.a.vanish()
            hosts.b.vanish()
