"""A git repository's commit and uncommitted changes, without any secret."""

import difflib
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from trainshed.config.secrets import star_values
from trainshed.config.sensitive import STARS, looks_random, secret_spans, starred
from trainshed.config.sensitive_files import (
    is_hidden,
    is_named_like_a_secret,
    is_source_or_config,
    secrets_in,
)

LONGEST_DIFF = 200_000
MOST_CHANGES = 200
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


def record(top: Path, folders: Iterable[Path], outputs: Path) -> Code:
    """New files count only below `folders`, since a repository may be a whole home."""
    commit = git(top, "rev-parse", "--verify", "HEAD").strip() or None
    tracked = git_names(top, "diff", "--name-only", "--no-renames", commit) if commit else []
    kinds = ["--others", "--exclude-standard", *([] if commit else ["--cached"])]
    new = [
        name
        for name in git_names(top, "ls-files", *kinds, "--", *map(str, folders))
        if is_source_or_config(name) and not is_hidden(name) and not _is_output(top, name, outputs)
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


def _is_output(top: Path, name: str, outputs: Path) -> bool:
    folders = [top / parent for parent in Path(name).parents[:-1]]
    return outputs.resolve() in folders or any(map(holds_runs, folders))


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
    try:
        with (top / name).open("rb") as file:
            after = os.fsdecode(file.read(LONGEST_DIFF + 1))
    except OSError:
        pass  # it was deleted
    if max(len(before), len(after)) > LONGEST_DIFF or "\0" in before + after:
        return ""
    if commit:
        plain = (
            "--no-ext-diff",
            "--no-textconv",
            "--no-color",
            "--src-prefix=a/",
            "--dst-prefix=b/",
        )
        text = git(top, "diff", *plain, commit, "--", name)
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
