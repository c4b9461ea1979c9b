"""The Python environment on a host: built once for each set of requirements."""

import hashlib
import re
import shlex
import tomllib
from collections.abc import Sequence
from importlib import metadata

from trainshed.errors import UserError
from trainshed.launchers.remote.host import Host, last_line, shell_path
from trainshed.launchers.remote.job import SendContext
from trainshed.launchers.remote.snapshot import CHECKOUT

ONLY_AT_HOME = ("mlflow", "optuna")
WORKER_EXTRAS = ("fraud", "vision", "s3")
NO_PYTHON = 3

BUILD = """
set -e
mkdir -p {folder} && cd {folder}
[ -e complete ] && exit
exec 9>lock
if command -v flock >/dev/null; then flock 9; fi
[ -e complete ] && exit
echo "Building the environment on "{host}"; the first time takes a few minutes."
exec 2>&1
printf '%s\\n' {requirements} >requirements.txt
printf '%s\\n' {constraints} >constraints.txt
for python in python3 python3.13 python3.12 python3.11 /opt/conda/bin/python3 none; do
  "$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
done
if [ "$python" != none ]; then
  "$python" -m venv --clear "$PWD/venv"
else
  PATH="$PATH:$HOME/.local/bin"
  command -v uv >/dev/null || exit {no_python}
  rm -rf venv && uv venv --quiet --seed --python '>=3.11' venv
fi
export PIP_DISABLE_PIP_VERSION_CHECK=1
install() {{ venv/bin/python -m pip install --quiet --constraint constraints.txt "$@"; }}
install torch  # first, so that no other package's range chooses the build
install --requirement requirements.txt
touch complete
"""


def requirements(more: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """What a worker needs, with the extras that are installed here, and the versions to take."""
    groups = _declared()
    extras = [groups.get(extra, []) for extra in WORKER_EXTRAS]
    wanted = [line for line in groups[""] if _name(line) not in ONLY_AT_HOME]
    wanted += [line for lines in extras if all(map(_version, lines)) for line in lines]
    if CHECKOUT and (file := CHECKOUT / "constraints.txt").exists():
        pins = file.read_text().splitlines()
    else:
        pins = [f"{_name(line)}=={_version(line)}" for line in wanted if _version(line)]
    theirs = set(map(_name, more))
    return [*wanted, *more], [pin for pin in pins if _name(pin) not in theirs]


def environment_folder(workdir: str, more: Sequence[str] = ()) -> str:
    return f"{workdir}/envs/{hashlib.sha256(repr(requirements(more)).encode()).hexdigest()[:16]}"


def find_python(host: Host, python: str) -> str:
    """The interpreter that the user named, as an absolute path."""
    word = shell_path(python) if "/" in python else shlex.quote(python)
    found = host.run(f'found=$(command -v -- {word}) && test -x "$found" && echo "$found"')
    if found.code:
        raise UserError(
            f"launcher.python={python} is not a program on {host.name}. Give the full path of an "
            "interpreter there, or leave it unset to have an environment built."
        )
    return found.text.removesuffix("\n")


def build_python(host: Host, workdir: str, more: Sequence[str], context: SendContext) -> str:
    folder, (wanted, pins) = environment_folder(workdir, more), requirements(more)
    script = BUILD.format(
        folder=shlex.quote(folder),
        host=shlex.quote(host.name),
        requirements=shlex.join(wanted),
        constraints=shlex.join(pins),
        no_python=NO_PYTHON,
    )
    done = host.run(script, lambda line: None if line.startswith("WARNING") else context.say(line))
    if done.code == NO_PYTHON:
        raise UserError(
            f"{host.name} has no Python 3.11 or newer with the venv module. Install one there "
            "(python3-venv, or uv), or name an environment's interpreter with launcher.python."
        )
    if done.code:
        reason = last_line(done.text + done.errors)
        raise UserError(
            f"The environment could not be built on {host.name}: {reason}\nMend that and repeat "
            "the command, or name an environment's interpreter with launcher.python."
        )
    return f"{folder}/venv/bin/python"


def _declared() -> dict[str, list[str]]:
    """The requirements of each extra, and under "" those of the package."""
    if CHECKOUT and (file := CHECKOUT / "pyproject.toml").exists():
        project = tomllib.loads(file.read_text())["project"]
        return {"": project["dependencies"], **project["optional-dependencies"]}
    groups: dict[str, list[str]] = {}
    for line in metadata.requires("trainshed") or ():
        requirement, _, extra = line.partition("; extra == ")
        groups.setdefault(extra.strip("'\""), []).append(requirement)
    return groups


def _name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")


def _version(requirement: str) -> str | None:
    try:
        return metadata.version(_name(requirement)).partition("+")[0]  # not our build of torch
    except metadata.PackageNotFoundError:
        return None
