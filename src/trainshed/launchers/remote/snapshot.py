"""A frozen copy of the code, so that later edits change no job that waits or runs."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from trainshed.config.catalog import CONF
from trainshed.config.errors import UserError
from trainshed.config.frozen import FROZEN_FILE
from trainshed.config.paths import local_paths
from trainshed.config.schema import RunConfig
from trainshed.launchers.remote.job import Errand
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import SWEEP_FILE, outputs_folder
from trainshed.runs.provenance import present_code

PACKAGE = Path(__file__).resolve().parents[2]
CHECKOUT = None if CONF.parent == PACKAGE else CONF.parent
LARGEST_FILE = 10 << 20
MOST_FILES = 20_000
SOURCE_SUFFIXES = (".py", ".yaml", ".yml")
SECRET_FILE = re.compile(
    r"(\.env(rc|\..*)?|\.pem|\.key|^id_(rsa|ecdsa|ed25519)|^\.netrc|(credential|secret).*)(?<!\.py)$",
    re.IGNORECASE,
)

_of_sweeps: dict[tuple[str, ...], Path] = {}
_one_at_a_time = threading.Lock()


def freeze(config: RunConfig, errand: Errand) -> Path:
    """A folder under outputs/code, named by its content, with the package under `src`."""
    with _one_at_a_time:
        if errand.sweep is None:
            return _freeze(config, errand)
        if (key := (errand.sweep, *config.python_path)) not in _of_sweeps:
            _of_sweeps[key] = _freeze(config, errand)
        return _of_sweeps[key]


def _freeze(config: RunConfig, errand: Errand) -> Path:
    files, own = _files(config)
    if large := [name for name, path in files.items() if path.stat().st_size > LARGEST_FILE]:
        errand.say(f"Left out of the code, as larger than 10 MB: {', '.join(large)}")
    version = metadata.version("trainshed")
    written = {
        FROZEN_FILE: json.dumps(
            {"code": [each.model_dump() for each in present_code(config)], "python_path": own}
        ),
        f"src/trainshed-{version}.dist-info/METADATA": (
            f"Metadata-Version: 2.1\nName: trainshed\nVersion: {version}\n"
        ),
    }
    contents = {name: path.read_bytes() for name, path in files.items() if name not in large}
    contents |= {name: text.encode() for name, text in written.items()}
    digest = hashlib.sha256()
    for name, content in sorted(contents.items()):
        digest.update(os.fsencode(f"{name}\0{len(content)}\0") + content)
    folder = outputs_folder() / "code" / digest.hexdigest()[:16]
    if not folder.exists():
        _write(folder, contents, {name for name in files if os.access(files[name], os.X_OK)})
    return folder


def _write(folder: Path, contents: dict[str, bytes], executable: set[str]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(prefix=".", dir=folder.parent))
    try:
        for name, content in contents.items():
            (path := partial / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o755 if name in executable else 0o644)
        try:
            partial.rename(folder)
        except OSError:
            if not folder.exists():  # or another command has just written the same
                raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _files(config: RunConfig) -> tuple[dict[str, Path], list[str]]:
    """Each file by its name in the copy, and the names there of the user's own folders."""
    data = {Path(path) for path in local_paths(config)}
    files: dict[str, Path] = {}
    roots = {CHECKOUT: "."} if CHECKOUT and _git(CHECKOUT, "ls-files", "conf") else {}
    if not roots:
        ours = {"src/trainshed": PACKAGE} | ({"conf": CONF} if CHECKOUT else {})
        for under, folder in ours.items():
            files |= {f"{under}/{name}": folder / name for name in _walk(folder, suffixes=None)}
    own = []
    for folder in (Path(text).resolve() for text in config.python_path):
        root = next((root for root in roots if folder.is_relative_to(root)), None)
        if root is None or _git(folder, "check-ignore", "."):
            roots[root := folder] = f"own/{len(roots)}"
        own.append(str(roots[root] / folder.relative_to(root)))
    for root, under in roots.items():
        for name in _working_tree(root):
            if (path := root / name).is_file() and _is_code(path, root, data):
                files[str(Path(under, name))] = path
    return files, own


def _working_tree(root: Path) -> list[str]:
    """What git does not ignore; outside a repository, the Python and YAML files."""
    listed = _git(root, "ls-files", "--cached", "--others", "--exclude-standard", "-z")
    found = []
    for name in listed.split("\0")[:-1] or _walk(root, SOURCE_SUFFIXES):
        inner = root / name  # git names a submodule, but not its files
        is_nested = inner != root and (inner / ".git").exists() and not inner.is_symlink()
        found += [f"{name}/{each}" for each in _working_tree(inner)] if is_nested else [name]
        if len(found) > MOST_FILES:
            raise UserError(
                f"{root} is sent along as your code, but holds more than {MOST_FILES:,} files. "
                "Work in a folder of its own, or let .gitignore name what is not code."
            )
    return found


def _is_code(path: Path, root: Path, data: set[Path]) -> bool:
    """Not a secret that git was never told about, the run's data, or some run's output."""
    if any(SECRET_FILE.search(name) for name in (path.name, path.resolve().name)):
        return False
    inner = [each for each in (path, *path.parents) if each != root and each.is_relative_to(root)]
    return not any(
        each in data
        or each == outputs_folder()
        or RunDir(each).status_file.exists()
        or (each / SWEEP_FILE).exists()
        for each in inner
    )


def _walk(root: Path, suffixes: tuple[str, ...] | None) -> Iterator[str]:
    for folder, below, names in os.walk(root):
        below[:] = [name for name in below if _may_hold_code(Path(folder, name))]
        for name in names:
            if not name.startswith(".") and (suffixes is None or name.endswith(suffixes)):
                yield str(Path(folder, name).relative_to(root))


def _may_hold_code(folder: Path) -> bool:
    is_environment = any((folder / name).exists() for name in ("pyvenv.cfg", "conda-meta"))
    return not (folder.name.startswith((".", "__pycache__", "node_modules")) or is_environment)


def _git(folder: Path, *words: str) -> str:
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "--no-optional-locks", *words]
        return os.fsdecode(subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL))
    return ""
