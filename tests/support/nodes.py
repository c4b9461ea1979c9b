"""Machines for a cluster: network namespaces on one bridge, each with its own sshd and folder.

The user's machine is one more namespace, so the real network is never touched. A node sees
neither the others' folders nor the user's, and has its own process ids, so it can be switched off.
"""

import ctypes
import getpass
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.needs import require
from tests.support.sshd import SSHD, make_key
from tests.support.training import all_gone, wait_for
from trainshed.config.overrides import write

CLONE_NEWNET = 0x40000000
SUBNET = "10.77.0"


class Namespace:
    def __init__(self, stack):
        self._holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        stack.enter_context(self._holder)
        self.pid, self.path = self._holder.pid, Path(f"/proc/{self._holder.pid}/ns/net")
        ours = Path("/proc/self/ns/net").readlink()
        wait_for(lambda: self.path.readlink() != ours, self._holder)
        self.ip("link set lo up")

    def command(self, *words):
        return ["nsenter", f"--net={self.path}", *map(str, words)]

    def ip(self, *lines):
        subprocess.run(self.command("ip", "-b", "-"), input="\n".join(lines).encode(), check=True)

    def enter(self):
        """As `preexec_fn`: the child runs in here."""
        if ctypes.CDLL(None).setns(os.open(self.path, os.O_RDONLY), CLONE_NEWNET):
            raise OSError("setns failed")


class Machine:
    def __init__(self, network, name, number, stack):
        self.network, self.name, self.address = network, name, f"{SUBNET}.{number}"
        self.folder = network.folder / name
        self.home = self.folder / "home"
        self.home.mkdir(parents=True)
        self.key = make_key(self.folder / "key")
        shutil.copy(network.folder / "id.pub", self.folder)
        (self.folder / "config").write_text(
            f"ListenAddress {self.address}\nHostKey {self.folder}/key\nPidFile none\n"
            f"AuthorizedKeysFile {self.folder}/id.pub\nUsePAM no\nStrictModes no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            f"SetEnv HOME={self.home} OMP_NUM_THREADS=1 PATH=/usr/bin:/bin\n"
        )
        self.namespace = Namespace(stack)
        network.home.ip(
            f"link add to-{name} type veth peer name eth-{name} netns {self.namespace.pid}",
            f"link set to-{name} master lan up",
        )
        self.namespace.ip(f"addr add {self.address}/24 dev eth-{name}", f"link set eth-{name} up")
        self._process = None
        stack.callback(self.switch_off)

    def boot(self, core=None):
        """With `core`, the machine has that one core alone."""
        own = shlex.quote(str(self.folder))
        hidden = [self.network.folder, *self.network.hidden]
        script = [f"cd {own}", *(f"mount -t tmpfs none {shlex.quote(str(p))}" for p in hidden)]
        script += [f"mkdir -p {own}", f"mount --no-canonicalize --bind . {own}"]
        script += [f"exec {SSHD} -D -f {own}/config -E {own}/log"]
        apart = ["unshare", "--mount-proc", "--pid", "--fork", "--kill-child"]
        pinned = [] if core is None else ["taskset", "-c", core]
        log = self.folder / "log"
        log.write_text("")
        command = self.namespace.command(*pinned, *apart, "sh", "-ec", "\n".join(script))
        self._process = subprocess.Popen(command)
        wait_for(lambda: "listening" in log.read_text(), self._process, seconds=30)

    def switch_off(self):
        """Every process on it is killed."""
        if self._process:
            processes = self.processes()
            self._process.kill()
            self._process.wait()
            self._process = None
            wait_for(lambda: all_gone(processes))

    def processes(self, word=""):
        found, top = [], self._process and psutil.Process(self._process.pid)
        for process in top.children(recursive=True) if top else ():
            with suppress(psutil.Error):
                if not word or word in process.cmdline():
                    found.append(process)
        return found

    def cut(self):
        """Its packets vanish, and it is not told."""
        self.network.home.ip(f"link set to-{self.name} nomaster")

    def mend(self):
        self.network.home.ip(f"link set to-{self.name} master lan")

    def bytes_sent(self):
        """As its interface counts them."""
        rows = Path(f"/proc/{self.namespace.pid}/net/dev").read_text().splitlines()
        return next(int(row.split(":")[1].split()[8]) for row in rows if f"eth-{self.name}" in row)


class Network:
    def __init__(self, folder, names, hidden, stack):
        self.folder, self.hidden, self.config = folder, hidden, folder / "ssh_config"
        make_key(folder / "id")
        self.home = Namespace(stack)
        self.home.ip(
            "link add name lan type bridge",
            f"addr add {SUBNET}.1/24 dev lan",
            "link set dev lan up",
        )
        # The first gets the highest address, so that torchrun does not make it rank 0.
        self.machines = {n: Machine(self, n, 99 - i, stack) for i, n in enumerate(names)}
        machines = self.machines.values()
        (folder / "known_hosts").write_text("".join(f"{m.address} {m.key}" for m in machines))
        self.config.write_text(
            "".join(f"Host {m.name}\n  HostName {m.address}\n" for m in machines)
            + f"Host *\n  User {getpass.getuser()}\n  IdentitiesOnly yes\n"
            f"  IdentityFile {folder}/id\n  IdentityAgent none\n"
            f"  UserKnownHostsFile {folder}/known_hosts\n  GlobalKnownHostsFile /dev/null\n"
        )

    def __getitem__(self, name):
        return self.machines[name]

    def words(self, nodes):
        """Overrides that send a run to a list of nodes, or to an inventory."""
        return [
            "launcher=cluster",
            f"launcher.nodes={write(nodes)}",
            f"launcher.ssh_config={write(self.config)}",
            f"launcher.python={write(sys.executable)}",
        ]


@contextmanager
def network(names, hidden=()):
    """The machines are off. `hidden` lists the user's folders."""
    tools = all(map(shutil.which, ("ip", "nsenter", "unshare", "rsync")))
    require(SSHD and tools, "install openssh-server, rsync and iproute2")
    allowed = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True)
    require(not allowed.returncode, "network namespaces need root")
    Path("/run/sshd").mkdir(exist_ok=True)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="nodes-"))
        yield Network(Path(folder), names, hidden, stack)
