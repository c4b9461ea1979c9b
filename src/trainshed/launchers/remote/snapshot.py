"""A frozen copy of the code, so that later edits change no job that waits or runs."""

import hashlib
import json
import os
import shutil
import tempfile
import threading
from importlib import metadata
from pathlib import Path

from trainshed.config.catalog import CONF
from trainshed.config.paths import FROZEN_FILE
from trainshed.config.schema import RunConfig
from trainshed.config.secret_patterns import is_data
from trainshed.files.walk import is_hidden, walk
from trainshed.launchers.remote.job import SendContext
from trainshed.launchers.remote.selection import PACKAGE, CodeSelection, select, selection_key
from trainshed.runs.paths import outputs_folder
from trainshed.runs.provenance import git, present_code, repository_of

CHECKOUT = None if CONF.parent == PACKAGE else CONF.parent
LARGEST_FILE = 10 << 20

_of_sweeps: dict[tuple[str, ...], dict[str, Path]] = {}
_one_at_a_time = threading.Lock()


def freeze(config: RunConfig, context: SendContext) -> Path:
    """A folder under outputs/code, named by its content, with the package under `src`."""
    with _one_at_a_time:
        if context.sweep is None:
            return _freeze(config, context)
        copies = _of_sweeps.setdefault((context.sweep, *config.python_path), {})
        if (parts := selection_key(config)) not in copies:
            copies[parts] = _freeze(config, context, first=next(iter(copies.values()), None))
        return copies[parts]


def _freeze(config: RunConfig, context: SendContext, first: Path | None = None) -> Path:
    """A trial that names further files gets them on top of its sweep's `first` copy."""
    files, own = _files(config, context)
    code = [each.model_dump() for each in present_code(config, context.earlier)]
    version = metadata.version("trainshed")
    written = {
        FROZEN_FILE: json.dumps({"code": code, "python_path": own}),
        f"src/trainshed-{version}.dist-info/METADATA": (
            f"Metadata-Version: 2.1\nName: trainshed\nVersion: {version}\n"
        ),
    }
    contents = {name: path.read_bytes() for name, path in files.items()}
    contents |= {name: text.encode() for name, text in written.items()}
    if first:
        contents |= {name: (first / name).read_bytes() for name in files_below(first)}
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


def code_to_copy(config: RunConfig) -> list[CodeSelection]:
    return select(list(_roots(config)[0]), config, LARGEST_FILE)


def name_in_copy(config: RunConfig, folder: str) -> str:
    """Of a folder in `python_path`."""
    return _roots(config)[1][config.python_path.index(folder)]


def _roots(config: RunConfig) -> tuple[dict[Path, str], list[str]]:
    """Each folder of code with its name in the copy, and the names there of `python_path`."""
    roots = {CHECKOUT: "."} if CHECKOUT and git(CHECKOUT, "ls-files", "conf") else {}
    own = []
    for folder in (Path(text).resolve() for text in config.python_path):
        root = next((root for root in roots if _is_part_of(root, folder)), None)
        if root is None:
            roots[root := folder] = f"own/{len(roots)}"
        own.append(str(roots[root] / folder.relative_to(root)))
    return roots, own


def _is_part_of(root: Path, folder: Path) -> bool:
    """Whether copying `root` includes `folder`.

    It does not if that is ignored or hidden; it is then copied separately.
    """
    if root not in folder.parents:
        return root == folder
    is_ignored = repository_of(folder) and not git(folder, "ls-files", "-co", "--exclude-standard")
    return not (is_ignored or is_hidden(str(folder.relative_to(root))))


def _files(config: RunConfig, context: SendContext) -> tuple[dict[str, Path], list[str]]:
    """Each file by its name in the copy, and the names there of the user's own folders."""
    roots, own = _roots(config)
    files: dict[str, Path] = {}
    if "." not in roots.values():
        ours = {"src/trainshed": PACKAGE} | ({"conf": CONF} if CHECKOUT else {})
        for under, folder in ours.items():
            files |= {f"{under}/{n}": folder / n for n in files_below(folder) if is_data(n)}
    for selection in code_to_copy(config):
        for warning in selection.warnings():
            context.say(f"Warning: {warning}")
        root = selection.root
        files |= {str(Path(roots[root], name)): root / name for name in selection.goes}
    return files, own


def files_below(folder: Path) -> list[str]:
    found = walk(folder, lambda name: name.endswith("__pycache__/"), strict=True)
    return [str(path.relative_to(folder)) for path in found if path.is_file()]
