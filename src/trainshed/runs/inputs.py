"""Whether a run of the user's own Lightning project still has the files that it began with.

Its code writes downloads, caches and logs among its data, and we cannot tell which is which. So a
run records the files that exist at its first start, and only those are compared later.
"""

import itertools
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import xxhash

from trainshed.config.paths import is_explicit, is_here, located, named_paths
from trainshed.config.schema import RunConfig
from trainshed.config.secret_patterns import (
    is_data,
    is_named_like_a_secret,
    is_source,
    is_source_or_config,
)
from trainshed.errors import UserError, some
from trainshed.files.walk import root_of
from trainshed.runs.own_files import names_under
from trainshed.runs.paths import outputs_folder
from trainshed.runs.processes import setting_variables

MOST_FILES = 1000  # for each key
MOST_BYTES = 512 << 20  # read for each key; larger files are sampled
BLOCK, BLOCKS = 16 << 10, 8
SAMPLED = "~"  # begins the digest of a file that was not read whole
_OUTPUT_KEY = re.compile(
    r"(.*_)?(out(put)?|save|log(ging)?|cache|te?mp|result|plot)s?_?(dir_?)?(path|dir|root)"
)
_NEVER_DATA = (".ipynb", ".lock", ".log", ".out", ".pyc", ".so")
_PROSE = (".md", ".rst")


def require_work_dir(config: RunConfig) -> None:
    if config.work_dir and not Path(config.work_dir).is_dir():
        raise UserError(
            f"work_dir={config.work_dir} is no folder, and the project's relative paths start "
            "there. Name the project's present folder: work_dir=FOLDER."
        )


@contextmanager
def in_work_dir(config: RunConfig) -> Iterator[None]:
    """So that relative paths, also those in the user's code, mean what they meant at first."""
    if not config.work_dir:
        yield
        return
    require_work_dir(config)
    with setting_variables({"TRAINSHED_OUTPUTS": str(outputs_folder())}), chdir(config.work_dir):
        yield


def is_output_key(key: str) -> bool:
    name = next(word for word in reversed(key.split(".")) if not word.isdigit())
    return _OUTPUT_KEY.fullmatch(name.lower()) is not None


def input_paths(config: RunConfig) -> dict[str, str]:
    """The absolute path of each key that may name data."""
    named = named_paths(config)
    return {key: located(config, text) for key, text in named.items() if not is_output_key(key)}


def record(path: str) -> tuple[dict[str, str], int]:
    """The digests of a path's files, or of a sample of them, and how many there are."""
    if not is_here(path):
        return {}, 0
    root, names = root_of(path), list(names_under(path))
    has_code = any(name.endswith(".py") for name in names)
    files = (name for name in _interleaved(names) if _is_compared(root, name, has_code=has_code))
    sizes = {name: (root / name).stat().st_size for name in itertools.islice(files, MOST_FILES)}
    digests, room = {}, MOST_BYTES
    for name in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[name]
        if digest := _digest(root / name, whole=room >= 0):
            digests[name] = digest
    return dict(sorted(digests.items())), len(names if len(sizes) == MOST_FILES else digests)


def _is_compared(root: Path, name: str, *, has_code: bool) -> bool:
    """In a folder of code, the settings and the docs are edited along with it."""
    if is_source((root / name).name) or not os.path.isfile(root / name):  # noqa: PTH113
        return False
    if name == ".":
        return True
    goes_with_code = is_source_or_config(name) or name.endswith(_PROSE)
    if has_code and (goes_with_code or is_named_like_a_secret(name, tracked=False)):
        return False
    return is_data(name) and not name.endswith(_NEVER_DATA)


def _interleaved(names: Iterable[str]) -> Iterator[str]:
    """One of each folder and suffix in turn, so that labels.csv counts beside a million images."""
    groups = defaultdict[tuple[str, str], list[str]](list)
    for name in names:
        folder, _, last = name.rpartition("/")
        groups[folder, last.rpartition(".")[2]].append(name)
    upper_first = sorted(groups.values(), key=lambda group: group[0].count("/"))
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*upper_first)))


def _digest(file: Path, *, whole: bool) -> str | None:
    """None for a file that is gone or cannot be read."""
    with suppress(OSError), file.open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        digest = xxhash.xxh3_64(str(size).encode())
        if whole:
            while block := stream.read(1 << 20):
                digest.update(block)
            return digest.hexdigest()
        for index in range(BLOCKS):
            stream.seek(max(0, size - BLOCK) * index // (BLOCKS - 1))
            digest.update(stream.read(BLOCK))
        return SAMPLED + digest.hexdigest()
    return None


def fingerprint_of(files: Mapping[str, Mapping[str, str]]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(files, sort_keys=True).encode())


def changes(path: str, digests: Mapping[str, str]) -> str:
    """What became of the recorded files, as part of a sentence; empty if nothing did."""
    if digests and not is_here(path):
        return f"{path} does not exist"
    root, found = root_of(path), defaultdict[str, list[str]](list)
    for name, digest in digests.items():
        if (now := _digest(root / name, whole=not digest.startswith(SAMPLED))) != digest:
            found["changed" if now else "missing"].append(root.name if name == "." else name)
    return "; ".join(f"{state}: {some(names)}" for state, names in found.items())


def refuse_changed_files(config: RunConfig, files: Mapping[str, Mapping[str, str]]) -> None:
    named = named_paths(config)
    found = {key: changes(path, files.get(key, {})) for key, path in input_paths(config).items()}
    if lines := [f"  {key}={named[key]} ({what})" for key, what in found.items() if what]:
        fix = (
            "Restore those files, or point the key at the originals, or start a new run; "
            "init_from carries the weights over. If the change does not matter, add "
            "checkpoint.check_files=false."
        )
        raise UserError("\n".join(["The data is not what this run trained on:", *lines, fix]))


def may_have_moved(key: str, stored: RunConfig, config: RunConfig) -> bool:
    """For a key without recorded files. It may be a hub id, or a folder that the run has filled."""
    old, new = named_paths(stored)[key], named_paths(config)[key]
    before, now = located(stored, old), located(config, new)
    if is_output_key(key):
        return True
    if is_here(before) and is_here(now):
        return not (record(now)[0] and changes(now, record(before)[0]))
    if is_here(before):
        return is_explicit(new)
    return is_here(now) and (is_explicit(old) or key.lower().endswith(("dir", "root")))
