"""What a container sees of this machine. A path means the same inside as outside."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trainshed.config.errors import UserError
from trainshed.config.paths import root_of

# A mount on one of these would hide the image's own programs.
SYSTEM = {
    Path("/", name)
    for name in ("", "bin", "dev", "etc", "lib", "proc", "sys", "usr", "usr/lib", "usr/local")
}
MOST_LINKS = 64  # beyond this, folders are mounted in place of the files that links lead to


@dataclass(frozen=True)
class Mount:
    source: Path | None  # None: an empty folder
    target: Path
    writable: bool = False

    def option(self) -> str:
        """`--mount` is a row of CSV. `--volume` has no way to quote a colon."""
        kind = ["type=bind", f"source={self.source}"] if self.source else ["type=tmpfs"]
        fields = [*kind, f"target={self.target}", *["readonly"] * (not self.writable)]
        return "--mount=" + ",".join(map(csv_field, fields))


def csv_field(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if set(text) & set(',"\r\n') else text


def mounts_for(
    writable: Iterable[Path], data: Iterable[str], code: Iterable[Path] = ()
) -> list[Mount]:
    """`data` holds files, folders and globs. `code` may be a whole home, so it is not searched."""
    data, code = list(data), [folder for folder in code if folder.is_dir()]
    named = {path: False for path in (*map(root_of, data), *code) if path.exists()}
    named |= dict.fromkeys(writable, True)
    view = _View()
    for path in sorted(named, key=lambda path: (len(path.parts), path)):
        view.show(path, writable=named[path])

    links = [link for text in data for link in _links_in(text)]
    links += [link for folder in code for link in folder.glob("*") if link.is_symlink()]
    links = [link for link in links if link.exists() and link.resolve() not in SYSTEM]
    for folder in _shared_folders({link.resolve() for link in links if not view.shows(link)}):
        view.show(folder)
    for link in links:
        view.show(link)
    return view.mounts()


class _View:
    """The container's file system, as the mounts so far make it."""

    def __init__(self) -> None:
        self._mounts: dict[Path, Mount] = {}
        self._asked: dict[Path, Path] = {}  # the path that each target was mounted for
        self._passed: set[Path] = set()  # folders that a path enters and leaves by `..`

    def shows(self, path: Path, *, writable: bool = False) -> bool:
        target = self._follow(path)
        mount = self._mount_over(target)
        return bool(mount and mount.writable >= writable and self._origin(target) == path.resolve())

    def show(self, path: Path, *, writable: bool = False) -> None:
        if self.shows(path, writable=writable):
            return
        if (target := self._follow(path)) in SYSTEM:
            raise UserError(
                f"launcher=docker cannot mount {target}: it would hide the image's own files. "
                "Keep the data, the outputs and your code in folders of their own."
            )
        below = [self._mounts.pop(other) for other in [*self._mounts] if target in other.parents]
        self._mounts[target], self._asked[target] = Mount(path.resolve(), target, writable), path
        for mount in below:  # the new folder may hold them already, or a link in their place
            self.show(self._asked[mount.target], writable=mount.writable)

    def mounts(self) -> list[Mount]:
        mounts = dict(self._mounts)
        for folder in sorted(self._passed - SYSTEM, reverse=True):
            if not self._mount_over(folder) and not any(t.is_relative_to(folder) for t in mounts):
                mounts[folder] = Mount(None, folder, writable=True)
        return [mounts[target] for target in sorted(mounts)]

    def _follow(self, path: Path) -> Path:
        """Where a path leads inside. Only the links that lie within a mount exist there."""
        here = Path("/")
        for name in path.parts[1:]:
            if name == "..":
                self._passed.add(here)
                here = here.parent
                continue
            here /= name
            if (origin := self._origin(here)) and origin.is_symlink():
                here = self._follow(here.parent / origin.readlink())
        return here

    def _mount_over(self, target: Path) -> Mount | None:
        return next((self._mounts[p] for p in (target, *target.parents) if p in self._mounts), None)

    def _origin(self, target: Path) -> Path | None:
        mount = self._mount_over(target)
        return mount.source / target.relative_to(mount.target) if mount and mount.source else None


def _links_in(text: str) -> Iterator[Path]:
    """Each link on the way to a file that the text stands for, outer ones first."""
    root, seen = root_of(text), set[Path]()
    matches = [text] if root == Path(text) else glob.glob(text, recursive=True)  # noqa: PTH207
    ways = {way for match in map(Path, matches) for way in (match, *match.parents)}
    yield from sorted(way for way in ways if root in way.parents and way.is_symlink())
    for match in sorted(matches):
        yield from _links_below(Path(match), seen)


def _links_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if not folder.is_dir() or (real := folder.resolve()) in seen or real in SYSTEM:
        return
    seen.add(real)  # a link may lead back up
    with suppress(OSError), os.scandir(folder) as entries:  # the reader names what is unreadable
        found = sorted(e.path for e in entries if e.is_symlink() or e.is_dir())
        for path in (Path(p) for p in found if not Path(p).name.startswith(".")):
            if path.is_symlink():
                yield path
            yield from _links_below(path, seen)


def _shared_folders(ends: set[Path]) -> list[Path]:
    """None for a few links. For a store of many, as DVC and git-annex keep, the folders above."""
    folders = ends
    while len(folders) > MOST_LINKS:
        depth = max(len(path.parts) for path in folders)
        folders = {path.parent if len(path.parts) == depth else path for path in folders}
    return sorted(folders - ends - SYSTEM)
