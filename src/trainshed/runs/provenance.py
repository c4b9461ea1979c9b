"""The content of provenance.json: what ran, on what, and where.

The code is recorded as each git repository's commit and uncommitted changes, without any secret.
"""

import difflib
import os
import platform
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from trainshed.config.catalog import CONF
from trainshed.config.paths import frozen_origin, own_modules
from trainshed.config.schema import RunConfig
from trainshed.config.secret_patterns import (
    STARS,
    is_named_like_a_secret,
    is_source_or_config,
    looks_random,
    secret_spans,
    secrets_in,
    starred,
)
from trainshed.config.secrets import star_values
from trainshed.files.walk import is_hidden
from trainshed.runs.paths import outputs_folder
from trainshed.runs.status import now

PACKAGES = ("trainshed", "torch", "lightning", "numpy", "polars", "hydra-core", "mlflow")
LONGEST_DIFF = 200_000
MOST_CHANGES = 200
# These override whatever the user's git config says of diffs.
_PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color", "--src-prefix=a/", "--dst-prefix=b/")
_PROSE = (".md", ".rst")
# Too short to be replaced wherever it stands, so only where it is assigned.
_SHORT_PASSWORD = re.compile(
    r"((?:passw(?:or)?d|passphrase|passcode|(?<![a-z])(?:pwd|pin|pass))['\"]?\]? *[:=] *)"
    r"(?:(['\"])[^'\"\n]{1,5}\2|\d{3,5}\b)",
    re.IGNORECASE,
)


class Code(BaseModel):
    repository: str | None = None  # its folder on the machine that started the run
    commit: str | None = None
    changed: list[str] = []  # every file that differs from the commit, also those not in the diff
    diff: str = ""

    @property
    def has_changes(self) -> bool:
        return bool(self.changed or self.diff)


class Data(BaseModel):
    fingerprint: str
    summary: dict[str, Any]
    warnings: list[str]
    # Only for the user's own Lightning project: by each path key, the digests of its files.
    files: dict[str, dict[str, str]] = {}


class Attempt(BaseModel):
    started: datetime = Field(default_factory=now)
    host: str
    code: Code  # the user's repository, or else this package's
    other_code: list[Code] = []
    packages: dict[str, str]
    hardware: dict[str, Any]  # hardware.choice.Choice, with `actual` beside `requested`

    @property
    def all_code(self) -> list[Code]:
        return [self.code, *self.other_code]


class SourceRun(BaseModel):
    id: str
    name: str
    path: str  # where it was then
    result: str  # a digest of its result.json, which changes if it trains on


class Derivation(BaseModel):
    """Of a run that `evaluate`, `backtest` or `ensemble` made from others."""

    verb: str
    sources: list[SourceRun]

    @property
    def inputs(self) -> list[str]:
        """Equal for the same work, wherever the sources lie and whatever they are called."""
        return [self.verb, *(f"{source.id} {source.result}" for source in self.sources)]


class Provenance(BaseModel):
    data: Data | None = None
    attempts: list[Attempt] = []
    derivation: Derivation | None = None


def new_attempt(
    hardware: dict[str, Any], config: RunConfig | None = None, earlier: Sequence[Attempt] = ()
) -> Attempt:
    packages = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    code, *others = present_code(config, earlier)
    return Attempt(
        host=platform.node(), code=code, other_code=others, packages=packages, hardware=hardware
    )


def present_code(config: RunConfig | None = None, earlier: Sequence[Attempt] = ()) -> list[Code]:
    """Each repository that the run depends on: the user's first, and this package's last."""
    if frozen_origin():
        return [Code(**code) for code in frozen_origin()["code"]]
    checkout = [CONF.parent] if (CONF.parent / ".git").exists() else []
    folders: dict[Path, list[Path]] = {}
    for folder in (*_own_folders(config), *_working_folders(earlier), *checkout):
        if top := repository_of(folder):
            folders.setdefault(top, []).append(folder.resolve())
    tops = sorted(folders, key=lambda top: top in checkout)
    return [_read_code(top, folders[top]) for top in tops] or [Code()]


def _own_folders(config: RunConfig | None) -> Iterator[Path]:
    """Where the user's classes come from, be it python_path or an editable install."""
    if config is None:
        return
    yield from map(Path, config.python_path)
    for name in own_modules(config.dump()):
        with suppress(ImportError, ValueError):
            spec = find_spec(name)  # of a top-level name, so nothing is imported
            if spec and spec.origin and spec.has_location and "-packages/" not in spec.origin:
                yield Path(spec.origin).parent


def _working_folders(earlier: Sequence[Attempt]) -> list[Path]:
    """A run is resumed from anywhere, and still belongs to the project that began it."""
    known = (code.repository for attempt in earlier[-1:] for code in attempt.all_code)
    return [Path(top) for top in known if top and Path(top).is_dir()] or [Path.cwd()]


def git(folder: Path, *words: str) -> str:
    """What git prints; nothing if it fails or is not installed."""
    command = ["git", "--no-optional-locks", "--literal-pathspecs", *words]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return ""
    return os.fsdecode(done.stdout)


def git_names(folder: Path, command: str, *words: str) -> list[str]:
    return git(folder, command, "-z", *words).split("\0")[:-1]


def repository_of(folder: Path) -> Path | None:
    top = git(folder, "rev-parse", "--show-toplevel").removesuffix("\n")
    return Path(top) if top else None


def _read_code(top: Path, folders: Iterable[Path]) -> Code:
    """New files count only below `folders`, since a repository may be a whole home."""
    commit = git(top, "rev-parse", "--verify", "HEAD").strip() or None
    tracked = git_names(top, "diff", "--name-only", "--no-renames", commit) if commit else []
    kinds = ["--others", "--exclude-standard", *([] if commit else ["--cached"])]
    new = [
        name
        for name in git_names(top, "ls-files", *kinds, "--", *map(str, folders))
        if is_source_or_config(name) and not is_hidden(name) and not _is_output(top, name)
    ]
    changed, diff = [*tracked, *new], ""
    for name in changed[:MOST_CHANGES]:
        if len(diff) <= LONGEST_DIFF and _is_diffed(top, name, tracked=name in tracked):
            diff += _diff(top, name, commit if name in tracked else None)
    if len(diff) > LONGEST_DIFF or len(changed) > MOST_CHANGES:
        diff = diff[:LONGEST_DIFF].rpartition("\n")[0] + "\n[cut]\n"
    names = [_readable(name) for name in changed[:MOST_CHANGES]]
    return Code(repository=_readable(str(top)), commit=commit, changed=names, diff=_readable(diff))


def _readable(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")


def _is_output(top: Path, name: str) -> bool:
    folders = [top / parent for parent in Path(name).parents[:-1]]
    return outputs_folder().resolve() in folders or any(map(holds_runs, folders))


def holds_runs(folder: Path) -> bool:
    """Whether it is the folder of a run or of a sweep."""
    marks = (["status.json"], ["sweep.json"], ["config.yaml", "provenance.json"])
    return any(all((folder / name).exists() for name in names) for names in marks)


def _is_diffed(top: Path, name: str, *, tracked: bool) -> bool:
    """Data, notebooks and files of credentials are only named."""
    if is_hidden(name) or is_named_like_a_secret(name, tracked=tracked):
        return False
    if Path(name).stem.lower() in ("secrets", "credentials") or (top / name).is_symlink():
        return False
    return is_source_or_config(name) or name.endswith(_PROSE)


def _diff(top: Path, name: str, commit: str | None) -> str:
    """Secrets are sought in both versions of the whole file: a hunk may lack their key."""
    before, after = git(top, "cat-file", "blob", f"{commit}:{name}") if commit else "", ""
    with suppress(OSError), (top / name).open("rb") as file:  # it may have been deleted
        after = os.fsdecode(file.read(LONGEST_DIFF + 1))
    if max(len(before), len(after)) > LONGEST_DIFF or "\0" in before + after:
        return ""
    if commit:
        text = git(top, "diff", *_PLAIN_DIFF, commit, "--", name)
    else:
        lines = re.findall(r".*\n|.+", after)
        text = "".join(difflib.unified_diff([], lines, "/dev/null", f"b/{name}"))
        text += "\n\\ No newline at end of file\n" if after[-1:] not in "\n" else ""
        text = f"diff --git a/{name} b/{name}\nnew file mode 100644\n{text}"
    head, at, hunks = text.partition("\n@@")
    found = secrets_in(name, before) | secrets_in(name, after)
    # An index line is a checksum of the secret, and no use once that is blanked out.
    return re.sub(r"\nindex .*", "", head) + at + _blank_out(name, hunks, found)


def _blank_out(name: str, hunks: str, found: frozenset[str]) -> str:
    hunks = _SHORT_PASSWORD.sub(rf"\1\2{STARS}\2", star_values(found)(hunks))
    if not name.endswith(".py"):  # there, api_key=api_key is code
        hunks = starred(hunks, secret_spans(hunks))
    # A key under an innocent name still looks like no word. The first column is the diff's own.
    return re.sub(r"(?m)(?<!^)[\w+/-]{16,}", _unless_a_word, hunks)


def _unless_a_word(found: re.Match[str]) -> str:
    return STARS if looks_random(found[0]) else found[0]
