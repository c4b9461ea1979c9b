"""`trainshed init`: write a small Lightning project to start from."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from trainshed.errors import UserError, some
from trainshed.runs.paths import local_path

STARTER = Path(__file__).with_name("starter")


def init(folder: Annotated[str, typer.Argument(metavar="DIR", show_default=False)]) -> None:
    """Write a small Lightning project that trains without a download."""
    root = local_path(folder, "DIR")
    files = [path for path in sorted(STARTER.rglob("*.*")) if "__pycache__" not in path.parts]
    contents = {path.relative_to(STARTER): path.read_bytes() for path in files}
    if root.is_file():
        raise UserError(f"{folder} is a file. Name a folder.")
    if taken := [str(name) for name in contents if (root / name).exists()]:
        raise UserError(f"{folder} already holds {some(taken)}. Name another folder.")
    if not (root / ".gitignore").exists():
        contents[Path(".gitignore")] = b"outputs/\n__pycache__/\n"
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
        print(Path(folder, name))
    print(f"\nTrain it:\n  cd {shlex.quote(folder)}")
    print("  trainshed train --config-dir conf model=mine data=mine")
