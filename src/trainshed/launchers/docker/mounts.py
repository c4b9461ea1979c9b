"""What a container sees of this machine. A path means the same inside as outside."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from trainshed.config.secret_patterns import is_data
from trainshed.errors import UserError
from trainshed.files.walk import matches, root_of
from trainshed.runs.paths import outputs_folder

# A mount on one of these would hide the image's own programs.
SYSTEM = {
    Path("/", name)
    for name in ("", "bin", "dev", "etc", "lib", "proc", "sys", "usr", "usr/lib", "usr/local")
}
MOST_LINKS = 64  # beyond this, folders are mounted in place of the files that links lead to
FEW_MOUNTS = 256
MOST_MOUNTS = 4000  # each is a word of one command line


@dataclass(frozen=True)
class Mount:
    source: Path | None  # None: an empty folder
    target: Path
    writable: bool = False

    def option(self) -> str:
        """`--mount` is a row of CSV. `--volume` has no way to quote a colon."""
        kind = ["type=bind", f"source={self.source}"] if self.source else ["type=tmpfs"]
        fields = [*kind, f"target={self.target}", *([] if self.writable else ["readonly"])]
        return "--mount=" + ",".join(map(csv_field, fields))


def csv_field(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if set(text) & set(',"\r\n') else text


def mounts_for(
    writable: Iterable[Path],
    data: Iterable[str],
    code: Mapping[Path, Iterable[str]] | None = None,
    shared: Iterable[Path] = (),
) -> list[Mount]:
    """`data` holds files, folders and globs; `code`, folders and the files to show of each.

    New files can be made in a `shared` folder. Of its present ones, only data and code are shown.
    """
    writable, data, code, shared = list(writable), list(data), code or {}, sorted(set(shared))
    roots = {path for path in (*map(root_of, data), *code) if path.exists()}
    for root in roots:
        _refuse_system_folder(root)
    files = [folder / name for folder, names in code.items() for name in names]
    paths = [*files, *(path for text in data for path in matches(text) or [Path(text)])]
    wanted = _Wanted(paths, writable)
    covers = [wanted.cover(root) for root in sorted(roots) if not _is_shared(root, shared)]
    named = {path for cover in covers for path in cover.shown}
    ordered = sorted({*named, *writable}, key=lambda path: (len(path.parts), path))
    # One mask hides all of the outputs. What the run needs of them is mounted on top.
    own = _Wanted((path for path in paths if _is_shared(path, shared)), [])
    covers += [own.cover(folder, whole=True) for folder in shared]
    view = _View()
    for folder in shared:
        view.show(folder, writable=True)
    for path in ordered:
        view.show(path, writable=path in writable)

    links = [link for text in data for link in _links_in(text)]
    links += [file for file in files if file.is_symlink()]
    barred = SYSTEM.union(*(cover.split for cover in covers))
    links = [link for link in links if link.exists() and link.resolve() not in barred]
    for folder in _shared_folders({link.resolve() for link in links if not view.shows(link)}):
        covers.append(_Wanted([folder], writable).cover(folder))
        for path in covers[-1].shown:
            view.show(path)
    for link in links:
        view.show(link)
    for path in (path for cover in covers for path in cover.masked):
        view.mask(path)
    for path in ordered if shared else ():
        view.show(path, writable=path in writable)
    view.make(folder for folder in roots if folder.is_dir())
    return view.mounts()


def _is_shared(path: Path, shared: list[Path]) -> bool:
    return any(map(path.is_relative_to, shared)) and not path.is_relative_to(outputs_folder())


def _refuse_system_folder(target: Path) -> None:
    if target in SYSTEM:
        raise UserError(
            f"launcher=docker cannot mount {target}: it would hide the image's own files. "
            "Keep the data, the outputs and your code in folders of their own."
        )


class _View:
    """The container's file system, as the mounts so far make it."""

    def __init__(self) -> None:
        self._mounts: dict[Path, Mount] = {}
        self._asked: dict[Path, Path] = {}  # the path that each target was mounted for
        self._passed: set[Path] = set()  # folders that a path enters and leaves by `..`

    def shows(self, path: Path, *, writable: bool = False) -> bool:
        target = self._follow(path)
        mount = self._mount_over(target)
        return bool(
            mount and (mount.writable or not writable) and self._origin(target) == path.resolve()
        )

    def show(self, path: Path, *, writable: bool = False) -> None:
        if self.shows(path, writable=writable):
            return
        _refuse_system_folder(target := self._follow(path))
        below = [self._mounts.pop(other) for other in [*self._mounts] if target in other.parents]
        self._mounts[target], self._asked[target] = Mount(path.resolve(), target, writable), path
        for mount in below:  # the new folder may hold them already, or a link in their place
            self.show(self._asked[mount.target], writable=mount.writable)

    def mask(self, path: Path) -> None:
        """Put an empty folder or file in its place. A link needs none: its end is not shown."""
        target = self._follow(path)
        if not path.is_symlink() and target not in self._mounts and self.shows(path):
            is_folder = path.is_dir()
            self._mounts[target] = Mount(None if is_folder else Path(os.devnull), target, is_folder)

    def make(self, folders: Iterable[Path]) -> None:
        """These exist inside even if nothing of them is shown."""
        self._passed.update([self._follow(folder) for folder in folders])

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
    """Each link on the way to the text's files, outer ones first. `files.walk` would hide them."""
    root, seen = root_of(text), set[Path]()
    found = matches(text)
    ways = {way for match in found for way in (match, *match.parents)}
    yield from sorted(way for way in ways if root in way.parents and way.is_symlink())
    for match in sorted(found):
        yield from _links_below(match, seen)


def _links_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if not folder.is_dir() or (real := folder.resolve()) in seen or real in SYSTEM:
        return
    seen.add(real)  # a link may lead back up
    with suppress(OSError), os.scandir(folder) as entries:  # the reader names what is unreadable
        found = sorted(e.path for e in entries if e.is_symlink() or e.is_dir())
        for path in (Path(p) for p in found if is_data(Path(p).name)):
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


@dataclass
class _Cover:
    """The fewest mounts that show the wanted files of a folder, and nothing else of it."""

    shown: list[Path] = field(default_factory=list)
    masked: list[Path] = field(default_factory=list)  # within what is shown
    split: set[Path] = field(default_factory=set)  # real folders that must not be shown whole


class _Wanted:
    """Files, and folders with what an upload would take of them."""

    def __init__(self, paths: Iterable[Path], writable: Iterable[Path]) -> None:
        self._as_they_are = set(map(str, writable))
        self._paths = set(map(str, paths)) | self._as_they_are
        self._ways = {str(folder) for path in self._paths for folder in Path(path).parents}
        self._outputs = str(outputs_folder())

    def cover(self, root: Path, *, whole: bool = False) -> _Cover:
        """The wanted entries one by one; where they are too many, the folder with masks."""
        split: set[Path] = set()
        shown, unwanted = self._sort(str(root), None, root.is_dir(), frozenset(), split)
        if not whole and len(shown) <= max(FEW_MOUNTS, len(unwanted)):
            cover = _Cover(list(map(Path, shown)), [], split)
        else:
            cover = _Cover([root], list(map(Path, unwanted)))
        if len(cover.shown) + len(cover.masked) > MOST_MOUNTS:
            raise UserError(
                f"launcher=docker would need over {MOST_MOUNTS:,} mounts to show only the run's "
                f"files in {root}. Move or link them into a folder of their own."
            )
        return cover

    def _sort(
        self,
        path: str,
        within: str | None,
        is_folder: bool,
        above: frozenset[Path],
        split: set[Path],
    ) -> tuple[list[str], list[str]]:
        """What is wanted and what is not. `within` is the wanted folder that holds the path."""
        if path in self._paths:
            within = path
        elif within and (path == self._outputs or not is_data(path[len(within) + 1 :])):
            within = None
        if within is None and path not in self._ways:
            return [], [path]
        if not is_folder or path in self._as_they_are:
            return [path], []
        if (real := Path(path).resolve()) in above or real in SYSTEM:
            return [], []
        shown, unwanted, above = list[str](), list[str](), above | {real}
        with suppress(OSError), os.scandir(path) as entries:  # the reader names what is unreadable
            for entry in sorted(entries, key=lambda entry: entry.name):
                is_broken = entry.is_symlink() and not Path(entry.path).exists()
                if entry.name != "__pycache__" and not is_broken:
                    more, others = self._sort(entry.path, within, entry.is_dir(), above, split)
                    shown += more
                    unwanted += others
        if not unwanted:
            return [path], []
        split.add(real)
        return shown, unwanted
