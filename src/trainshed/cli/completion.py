"""Tab completion, with Hydra's spelling: `--shell-completion install=bash`.

The shell asks with `query=bash`, and gives the line in COMP_LINE. This runs at each key press, so
it imports no Hydra, and the verbs only when one of theirs is wanted.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from trainshed.cli.completion_scripts import SHELLS, script
from trainshed.config.catalog import CONF, NEEDED_GROUPS, choices
from trainshed.config.outline import Outline
from trainshed.errors import UserError

_FLAGS = {
    **dict.fromkeys(("--help", "--multirun", "--run", "--resolve", "--package"), ()),
    **dict.fromkeys(("--config-dir", "--config-path", "--config-name", "-cd", "-cp", "-cn"), ()),
    **dict.fromkeys(("--cfg", "-c"), ("job", "hydra", "all")),
    **dict.fromkeys(
        ("--info", "-i"), ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
    ),
    **dict.fromkeys(
        ("--shell-completion", "-sc"),
        tuple(f"{action}={shell}" for action in ("install", "uninstall") for shell in SHELLS),
    ),
}
_VALUES = {"hydra.mode": ("RUN", "MULTIRUN"), "monitor.mode": ("min", "max")}


def shell_completion(words: list[str]) -> int:
    action, _, shell = next((word for word in words if "=" in word), "").partition("=")
    if action not in ("install", "uninstall", "query") or shell not in SHELLS:
        raise UserError(
            "--shell-completion takes install=bash, install=zsh or install=fish, as in: "
            'eval "$(trainshed --shell-completion install=bash)"'
        )
    if action != "query":
        print(script(shell, action, for_train_py=Path(sys.argv[0]).name == "train.py"))
        return 0
    for word in complete(os.environ.get("COMP_LINE", "")):
        print(word)
    return 0


def complete(line: str) -> list[str]:
    """What the last word of the line may become. With nothing, the shell offers files."""
    try:
        *words, last = shlex.split(f"{line}\0")
    except ValueError:  # within quotes
        return []
    last = last.removesuffix("\0")
    return sorted({word for word in _candidates(_arguments(words), last) if word.startswith(last)})


def _arguments(words: list[str]) -> list[str] | None:
    """Those after `trainshed`. None for another program's command."""
    for index, word in enumerate(words):
        if Path(word).name == "trainshed":
            return words[index + 1 :]
        if Path(word).name == "train.py" or word.endswith("scripts/train"):
            return ["train", *words[index + 1 :]]
    return None


def _candidates(words: list[str] | None, last: str) -> Iterable[str]:
    if words is None:
        return ()
    if words and words[-1] in _FLAGS and words[-1] not in ("--multirun", "--run", "--resolve"):
        return _FLAGS[words[-1]]
    if words[:1] in (["train"], ["preprocess"]):
        flags = (flag for flag in _FLAGS if flag.startswith("--"))
        return flags if last.startswith("-") else _overrides(_outline(words), words, last)
    if not words or last.startswith("-"):
        return _of_verbs(words[0] if words else None, flags=last.startswith("-"))
    if words[0] == "resume" and words[1:]:
        stored = Path(words[1]).expanduser()
        folders = (stored, CONF) if (stored / "config.yaml").is_file() else (CONF,)
        return _overrides(Outline(folders), words[2:], last)
    return ()


def _of_verbs(verb: str | None, *, flags: bool) -> Iterable[str]:
    from typer.main import get_group

    from trainshed.cli.app import app

    group = get_group(app)
    if not flags:
        return group.commands
    command = group.commands.get(verb) if verb else group
    names = [name for each in getattr(command, "params", ()) for name in each.opts]
    return [*names, "--help", *([] if verb else ["--shell-completion"])]


def _outline(words: list[str]) -> Outline:
    split = [part for w in words for part in (w.split("=", 1) if w.startswith("--") else [w])]
    pairs = list(pairwise(split))

    def given(*flags: str) -> list[str]:
        return [value for flag, value in pairs if flag in flags]

    root = [str(CONF), *given("--config-path", "-cp")][-1]
    folders = [root, *given("--config-dir", "-cd"), str(CONF)]
    paths = (Path(os.path.expanduser(each)) for each in folders)  # noqa: PTH111 - it cannot raise
    return Outline(tuple(dict.fromkeys(paths)), ["config", *given("--config-name", "-cn")][-1])


def _overrides(outline: Outline, words: list[str], last: str) -> Iterable[str]:
    key, equals, text = last.lstrip("+~").partition("=")
    sign = last[: len(last) - len(last.lstrip("+~"))]
    if equals:
        kept = last.removesuffix(re.split(r"[,\[]", text)[-1])  # as in model=tft,c
        return (kept + value for value in _values(outline, words, key))
    end, found = "" if sign == "~" else "=", []
    for name in (*outline.groups(), *outline.keys(words)):
        dot = name.find(".", len(key))  # one level at a time
        found.append(sign + (name + end if dot < 0 else name[: dot + 1]))
    return found


def _values(outline: Outline, words: list[str], key: str) -> Iterable[str]:
    if names := list(choices(key, outline.folders)):
        return names if key in (*NEEDED_GROUPS, "scheduler") else [*names, "null"]
    value = outline.keys(words).get(key)
    if isinstance(value, bool):
        return ("true", "false")
    is_number = isinstance(value, int | float) or value == "auto"
    return _VALUES.get(key, [str(value)] if is_number else ())
