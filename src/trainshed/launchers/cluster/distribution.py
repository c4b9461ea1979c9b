"""The first phase: check each node, and give it the code and the data.

Data that a source can pack is prepared once, here, and sent as checksummed shards.
"""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainshed.config.paths import is_here, local_paths, map_paths
from trainshed.config.schema import DataPart, RunConfig
from trainshed.errors import RunError, UserError
from trainshed.launchers.cluster.inventory import NodeSettings
from trainshed.launchers.cluster.job import RemoteNode
from trainshed.launchers.cluster.on_node import NodeFacts, checksums
from trainshed.launchers.remote.host import on_each
from trainshed.launchers.remote.job import Interrupted, SendContext
from trainshed.launchers.remote.site import HostSettings, Site
from trainshed.launchers.remote.upload import send_inputs
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Answered, Said
from trainshed.runs.paths import slug
from trainshed.supervisor.process import WorkerDied, ask_worker


@dataclass(frozen=True)
class Shards:
    folder: Path
    checksums: dict[str, str]

    def place_on(self, node: RemoteNode) -> str:
        digest = hashlib.sha256(repr(self.checksums).encode()).hexdigest()
        return f"{node.site.workdir}/data/shards-{digest[:16]}"

    def send(self, node: RemoteNode, room: int, context: SendContext) -> dict[str, Any]:
        """Whatever the node lacks or holds damaged. Returns what that was."""
        there = self.place_on(node)
        theirs = node.ask("checksums", folder=there)
        wanted = self._differing(theirs)
        if damaged := [name for name in wanted if name in theirs]:
            context.say(f"Warning: damaged on {node.name}, and sent again: {', '.join(damaged)}")
        if (size := sum((self.folder / name).stat().st_size for name in wanted)) > room:
            raise UserError(
                f"{node.name} needs {size / 1e6:,.1f} MB for the shards, and has {room / 1e6:,.1f} "
                f"MB free in {node.site.workdir}. Make room, or give it another workdir."
            )
        if wanted:
            options = ["--ignore-times", "--compress", "--partial-dir=.partial"]
            node.site.host.push(self.folder, there, *options, names=wanted)
            if wrong := self._differing(node.ask("checksums", folder=there)):
                raise RunError(
                    f"{', '.join(wrong)} arrived damaged on {node.name}. Check its disk, or leave "
                    "it out of launcher.nodes."
                )
        return {
            "files": len(self.checksums),
            "sent": len(wanted),
            "bytes": size,
            "damaged": damaged,
        }

    def _differing(self, theirs: dict[str, str]) -> list[str]:
        return [name for name, checksum in self.checksums.items() if theirs.get(name) != checksum]


@dataclass
class NewNode:
    """A node on its way to being ready."""

    entry: NodeSettings
    remote: RemoteNode
    reached_at: str  # the address at which it got our ssh connection
    facts: NodeFacts = field(init=False)
    shards_sent: dict[str, Any] | None = None

    def check(self, towards: str, port: int, *, head: bool, allow_public: bool) -> None:
        address, interface = self.entry.address, self.entry.interface
        if head and not (address or interface) and _is_shared(self.reached_at):
            address = self.reached_at
        query = {"address": address, "interface": interface, "towards": towards, "port": port}
        self.facts = NodeFacts(**self.remote.ask("facts", query | {"allow_public": allow_public}))

    def supply(self, config: RunConfig, shards: Shards | None, context: SendContext) -> RunConfig:
        """Send the data. Returns the config as this node needs it."""
        site = self.remote.site
        if shards:
            self.shards_sent = shards.send(self.remote, self.facts.disk_free_mib << 20, context)
            config = _with_only_path(config, None)
        config = send_inputs(site.host, site.workdir, config, context, verify=True)
        return self.entry.config(
            _with_only_path(config, shards.place_on(self.remote)) if shards else config
        )

    def record(self) -> dict[str, Any]:
        return self.facts.model_dump(exclude={"port"}) | {"shards": self.shards_sent}


def prepare_node(
    entry: NodeSettings,
    settings: HostSettings,
    config: RunConfig,
    run: RunDir,
    context: SendContext,
) -> NewNode:
    host = replace(settings.reach(entry.host), interrupted=context.interrupted)
    site = Site.prepare(host, entry.settings(settings), config, context)
    # With its name, since nodes may share a home folder.
    folder = f"{site.workdir}/nodes/{Path(site.folder_of(run)).name}-{slug(host.name)}"
    connection = host.check('echo "$SSH_CONNECTION"').split()
    return NewNode(entry, RemoteNode(site, folder), connection[2] if connection else "127.0.0.1")


def check_all(nodes: list[NewNode], port: int, *, allow_public: bool) -> None:
    """The first is the head. Every node must reach every other."""
    head, *others = nodes
    peers = filter(_is_shared, (each.entry.address or each.reached_at for each in others))
    head.check(next(peers, "127.0.0.1"), port, head=True, allow_public=allow_public)
    towards = head.facts.address
    on_each(lambda each: each.check(towards, 0, head=False, allow_public=allow_public), others)
    ports = {each.facts.address: each.facts.port for each in nodes}
    on_each(lambda each: each.remote.ask("reach", ports), nodes)
    require_same_releases({each.entry.host: each.facts for each in nodes})


def require_same_releases(facts: dict[str, NodeFacts]) -> None:
    for package in ("torch", "lightning"):
        versions = {name: each.versions[package] for name, each in facts.items()}
        if len({tuple(version.split(".")[:2]) for version in versions.values()}) > 1:
            listed = ", ".join(f"{name} has {version}" for name, version in versions.items())
            raise UserError(
                f"The nodes need one release of {package}, but {listed}. Install the same, or "
                "unset launcher.python to have the environments built."
            )


def _is_shared(address: str) -> bool:
    """Whether other nodes could use it. The user's own machine is often reached as localhost."""
    return not address.startswith("127.") and ":" not in address


def pack_data(config: RunConfig, context: SendContext) -> Shards | None:
    """None where each node reads the data for itself: a URL, its own files, or plain tables."""
    if "://" in json.dumps(config.data.settings) or not all(map(is_here, local_paths(config))):
        return None

    def raise_if_interrupted() -> None:
        if context.interrupted():
            raise Interrupted

    only_data = config.model_copy(update={"model": None, "trainer": {}, "callbacks": {}})
    folder, lines = None, []
    try:
        for output in ask_worker("--pack", {"config": only_data.dump()}, {}, raise_if_interrupted):
            if isinstance(output, Answered):
                folder = Path(output.value)
            elif isinstance(output, Said):
                context.say(f"Warning: {output.text}" if output.warning else output.text)
            elif isinstance(output, str):
                lines.append(output)
    except WorkerDied as died:
        lines.append(f"Preparing the data ended with {died.exit_code}.")
        raise RunError("\n".join(lines)) from None
    return Shards(folder, checksums(folder)) if folder else None


def _with_only_path(config: RunConfig, path: str | None) -> RunConfig:
    """The raw files are no longer named."""
    data = map_paths(config.dump()["data"], lambda *_: None)  # type: ignore[arg-type]
    return config.model_copy(update={"data": DataPart.model_validate(data | {"path": path})})
