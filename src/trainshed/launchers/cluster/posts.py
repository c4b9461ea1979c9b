"""A node as the user's machine sees it."""

import json
import shlex
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from trainshed.launchers.cluster import on_node
from trainshed.launchers.remote.host import Host
from trainshed.launchers.remote.site import Site

T = TypeVar("T")
R = TypeVar("R")
MOST_AT_ONCE = 16


@dataclass
class Post:
    site: Site
    folder: str  # its agent's, when it is not the head
    env: dict[str, str] = field(default_factory=dict)  # no secret: it is stored at home

    @property
    def name(self) -> str:
        return self.site.host.name

    def ask(self, verb: str, request: object = None, folder: str | None = None) -> Any:
        """Call a function of on_node.py."""
        command = self.site.command("-m", on_node.__name__, verb, folder or self.folder)
        done = self.site.host.run(f"printf %s {shlex.quote(json.dumps(request))} | {command}")
        if done.code:
            raise self.site.refusal(done)
        return json.loads(done.text)

    def has_agent(self) -> bool:
        """Asked often, so with the shell alone. After a reboot the number may be another's."""
        pid = f"$(cat {shlex.quote(self.folder)}/{on_node.PID_FILE})"
        return not self.site.host.run(f'grep -qaF {on_node.AGENT} "/proc/{pid}/cmdline"').code

    def dump(self) -> dict[str, Any]:
        site = self.site
        there = [site.workdir, site.python, site.code]
        return {"host": self.name, "site": there, "folder": self.folder, "env": self.env}

    @classmethod
    def load(cls, stored: dict[str, Any], like: Host) -> Self:
        host = Host(stored["host"], like.ssh_config, like.interrupted)
        return cls(Site(host, *stored["site"]), stored["folder"], stored["env"])


def on_each(action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(MOST_AT_ONCE) as threads:
        return list(threads.map(action, items))
