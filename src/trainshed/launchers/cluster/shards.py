"""Data that is prepared once, here, and sent to the nodes as checksummed shards."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainshed.config.paths import is_here, local_paths, map_paths
from trainshed.config.schema import DataPart, RunConfig
from trainshed.errors import RunError, UserError
from trainshed.hardware.choice import Choice
from trainshed.launchers.cluster.on_node import checksums
from trainshed.launchers.cluster.posts import Post
from trainshed.launchers.executor import Process
from trainshed.launchers.local import PYTHON
from trainshed.launchers.plan import Plan
from trainshed.launchers.remote.job import Errand, Interrupted
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Ended, Said, split_line
from trainshed.worker import packing


@dataclass(frozen=True)
class Pack:
    folder: Path
    checksums: dict[str, str]

    def place_on(self, post: Post) -> str:
        digest = hashlib.sha256(repr(self.checksums).encode()).hexdigest()
        return f"{post.site.workdir}/data/shards-{digest[:16]}"

    def send(self, post: Post, room: int, errand: Errand) -> dict[str, Any]:
        """Whatever the node lacks or holds damaged. Returns what that was."""
        there = self.place_on(post)
        theirs = post.ask("checksums", folder=there)
        wanted = self._differing(theirs)
        if damaged := [name for name in wanted if name in theirs]:
            errand.say(f"Warning: damaged on {post.name}, and sent again: {', '.join(damaged)}")
        if (size := sum((self.folder / name).stat().st_size for name in wanted)) > room:
            raise UserError(
                f"{post.name} needs {size / 1e6:,.1f} MB for the shards, and has {room / 1e6:,.1f} "
                f"MB free in {post.site.workdir}. Make room, or give it another workdir."
            )
        if wanted:
            options = ["--ignore-times", "--compress", "--partial-dir=.partial"]
            post.site.host.push(self.folder, there, *options, names=wanted)
            if wrong := self._differing(post.ask("checksums", folder=there)):
                raise RunError(
                    f"{', '.join(wrong)} arrived damaged on {post.name}. Check its disk, or leave "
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


def pack(config: RunConfig, run: RunDir, hardware: Choice, errand: Errand) -> Pack | None:
    """None where each node reads the data for itself: a URL, its own files, or plain tables."""
    if _names_a_url(config) or not all(map(is_here, local_paths(config))):
        return None
    command = [*PYTHON, "-m", packing.__name__, str(run.path)]
    process = Process(Plan(launcher="local", hardware=hardware, command=command, env={}))
    lines: list[str] = []
    try:
        while process.exit_code is None:
            if errand.interrupted():
                raise Interrupted
            lines += _hear(process.read_lines(0.1), errand)
    finally:
        rest = process.close()
    lines += _hear(rest, errand)
    if process.exit_code:
        raise RunError("\n".join([*lines, f"Preparing the data ended with {process.exit_code}."]))
    for line in lines:
        if line.startswith(packing.PACKED):
            folder = Path(json.loads(line.removeprefix(packing.PACKED)))
            return Pack(folder, checksums(folder))
    return None


def _hear(lines: list[str], errand: Errand) -> list[str]:
    """Acts on the events, and returns the other lines."""
    heard = list(map(split_line, lines))
    for _, event in heard:
        if isinstance(event, Said):
            errand.say(f"Warning: {event.text}" if event.warning else event.text)
        elif isinstance(event, Ended) and event.error:
            raise (UserError if event.exit_code == 2 else RunError)(event.error)
    return [text for text, event in heard if not event]


def _names_a_url(config: RunConfig) -> bool:
    return "://" in json.dumps(config.data.settings)


def with_only_path(config: RunConfig, path: str | None) -> RunConfig:
    """The raw files are no longer named."""
    data = map_paths(config.dump()["data"], lambda *_: None)  # type: ignore[arg-type]
    return config.model_copy(update={"data": DataPart.model_validate(data | {"path": path})})
