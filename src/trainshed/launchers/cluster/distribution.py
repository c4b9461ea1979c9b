"""The first phase: check each node, and give it the code and the data."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainshed.config.schema import RunConfig
from trainshed.launchers.cluster.facts import Facts, Question, require_match
from trainshed.launchers.cluster.inventory import Entry
from trainshed.launchers.cluster.posts import Post, on_each
from trainshed.launchers.cluster.shards import Pack, with_only_path
from trainshed.launchers.remote.job import Errand
from trainshed.launchers.remote.site import HostSettings, Site
from trainshed.launchers.remote.upload import send_inputs
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import slug


@dataclass
class Recruit:
    """A node on its way to being ready."""

    entry: Entry
    post: Post
    reached_at: str  # the address at which it got our ssh connection
    facts: Facts = field(init=False)
    clock: float = field(init=False)  # seconds ahead of ours
    shards: dict[str, Any] | None = None

    def check(self, towards: str, port: int, *, head: bool, allow_public: bool) -> None:
        entry = self.entry
        address = entry.address
        if head and not (address or entry.interface) and _is_shared(self.reached_at):
            address = self.reached_at
        question = Question(
            address=address,
            interface=entry.interface,
            towards=towards,
            port=port,
            allow_public=allow_public,
        )
        self.facts = Facts(**self.post.ask("facts", question.model_dump()))
        self.clock = self.facts.time - time.time()

    def supply(self, config: RunConfig, pack: Pack | None, errand: Errand) -> RunConfig:
        """Send the data. Returns the config as this node needs it."""
        site = self.post.site
        if pack:
            self.shards = pack.send(self.post, self.facts.disk_free_mib << 20, errand)
            config = with_only_path(config, None)
        config = send_inputs(site.host, site.workdir, config, errand, verify=True)
        return self.entry.config(
            with_only_path(config, pack.place_on(self.post)) if pack else config
        )

    def record(self) -> dict[str, Any]:
        return self.facts.model_dump(exclude={"port", "time"}) | {"shards": self.shards}


def recruit(
    entry: Entry, settings: HostSettings, config: RunConfig, run: RunDir, errand: Errand
) -> Recruit:
    host = replace(settings.reach(entry.host), interrupted=errand.interrupted)
    site = Site.prepare(host, entry.settings(settings), config, errand)
    # With its name, since nodes may share a home folder.
    folder = f"{site.workdir}/nodes/{Path(site.folder_of(run)).name}-{slug(host.name)}"
    connection = host.check('echo "$SSH_CONNECTION"').split()
    return Recruit(entry, Post(site, folder), connection[2] if connection else "127.0.0.1")


def check_all(recruits: list[Recruit], port: int, timeout: float, *, allow_public: bool) -> None:
    """The first is the head. Every node must reach every other."""
    head, *others = recruits
    peers = filter(_is_shared, (each.entry.address or each.reached_at for each in others))
    head.check(next(peers, "127.0.0.1"), port, head=True, allow_public=allow_public)
    towards = head.facts.address
    on_each(lambda each: each.check(towards, 0, head=False, allow_public=allow_public), others)
    ports = {each.facts.address: each.facts.port for each in recruits}
    on_each(lambda each: each.post.ask("reach", ports), recruits)
    facts = {each.entry.host: each.facts for each in recruits}
    require_match(facts, {each.entry.host: each.clock for each in recruits}, timeout)


def _is_shared(address: str) -> bool:
    """Whether other nodes could use it. The user's own machine is often reached as localhost."""
    return not address.startswith("127.") and ":" not in address
