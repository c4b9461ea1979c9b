"""The optional packages, and how to get them."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from trainshed.errors import UserError


def require(extra: str, modules: Iterable[str], *, user: str) -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        raise UserError(f"{user} needs {', '.join(missing)}. {how_to_install(extra)}")


def how_to_install(extra: str) -> str:
    if Path(__file__).parents[2].name == "src":
        return f"In the project's folder, run: pip install '.[{extra}]'"
    return f"Run: pip install 'trainshed[{extra}]'"  # pip reads the extra from the installed wheel
