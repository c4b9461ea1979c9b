"""A cluster's run as its follower sees it: the head's job, and the other nodes' agents."""

import shlex
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainshed.config.schema import RunConfig
from trainshed.errors import RunError, UserError
from trainshed.launchers.cluster import on_node
from trainshed.launchers.remote.host import Host, on_each
from trainshed.launchers.remote.job import Interrupted, Job, Unreachable
from trainshed.launchers.remote.replica import Replica
from trainshed.launchers.remote.site import Site, variables
from trainshed.runs.directory import RunDir
from trainshed.runs.status import Remote

RESTART_SECONDS = 5


@dataclass
class RemoteNode:
    """A node as the user's machine reaches it."""

    site: Site
    folder: str  # its agent's, when it is not the head
    env: dict[str, str] = field(default_factory=dict)  # no secret: it is stored in the run's folder

    @property
    def name(self) -> str:
        return self.site.host.name

    def ask(self, verb: str, request: object = None, folder: str | None = None) -> Any:
        """Call a function of on_node.py."""
        return self.site.call(on_node.__name__, verb, folder or self.folder, request)

    def has_agent(self) -> bool:
        """Asked often, so with the shell alone. After a reboot the pid may be another's."""
        pid = f"$(cat {shlex.quote(self.folder)}/{on_node.PID_FILE})"
        name = shlex.quote(Path(self.folder).name)  # the agent's argument, in any release
        return not self.site.host.run(f'grep -qaF -e {name} "/proc/{pid}/cmdline"').code

    def dump(self) -> dict[str, Any]:
        site = self.site
        there = [site.workdir, site.python, site.code]
        return {"host": self.name, "site": there, "folder": self.folder, "env": self.env}


class ClusterJob(Replica):
    def __init__(self, run: RunDir, remote: Remote) -> None:
        super().__init__(run, remote)
        self._leaving = threading.Event()
        # A thread each, since a node that is down answers only by a timeout.
        self._restarters = [
            threading.Thread(target=self._keep_restarting, args=(node,), daemon=True)
            for node in self._nodes(self._leaving.is_set)
        ]

    def _nodes(self, interrupted: Callable[[], bool]) -> Iterator[RemoteNode]:
        for stored in self.remote.address["nodes"]:
            host = Host(stored["host"], self.site.host.ssh_config, interrupted)
            yield RemoteNode(Site(host, *stored["site"]), stored["folder"], stored["env"])

    def look(self, *, thoroughly: bool = False) -> bool:
        if not super().look(thoroughly=thoroughly):
            self._stop_restarting()
            on_each(_end, self._nodes(self.interrupted))
            return False
        for thread in self._restarters:
            if not (thoroughly or thread.ident):
                thread.start()
        return True

    def is_given_up_by(self, config: RunConfig) -> bool:
        """Always true: if the head is unreachable, the next node in `launcher.nodes` takes over."""
        return True

    def advice(self, *, stopping: bool = False) -> str:
        resume = self.run.command("resume")
        return f"{Job.advice(self, stopping=stopping)}\nTo go on with the other nodes: {resume}"

    def close(self) -> None:
        self._stop_restarting()
        super().close()

    def _stop_restarting(self) -> None:
        self._leaving.set()
        for thread in filter(threading.Thread.is_alive, self._restarters):
            thread.join()

    def _keep_restarting(self, node: RemoteNode) -> None:
        said = None
        with suppress(Interrupted):
            while not self._leaving.wait(RESTART_SECONDS):
                if (line := self._restart_agent(node)) and line != said:
                    self.untold.append(line)
                said = line

    def _restart_agent(self, node: RemoteNode) -> str | None:
        try:
            if node.has_agent():
                return None
            secrets = variables(self.run.config(), self.remote.address["env"])
            answer = node.ask("tend", secrets | node.env)
        except Unreachable:
            return f"Warning: {node.name} does not answer. It can join again when it does."
        except (UserError, RunError) as error:
            return f"Warning: {node.name} cannot be started again: {error}"
        if cause := answer.get("error"):
            log = f"{node.name}:{node.folder}/{self.run.log.name}"
            return f"Warning: {node.name} has left the run: {cause}\nIts log is {log}"
        return f"Started the agent on {node.name} again." if answer.get("restarted") else None


def _end(node: RemoteNode) -> None:
    """An agent also ends by itself once it finds the head gone."""
    with suppress(UserError, RunError):
        if node.has_agent():
            node.ask("end")
