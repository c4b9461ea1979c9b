"""What a frozen copy of the code knows about the tree that it was copied from."""

import json
from functools import cache
from pathlib import Path
from typing import Any

FROZEN_FILE = "snapshot.json"
_ROOT = Path(__file__).resolve().parents[3]


@cache
def frozen() -> dict[str, Any]:
    """Empty unless this package is such a copy."""
    file = _ROOT / FROZEN_FILE
    return json.loads(file.read_bytes()) if file.is_file() else {}


def frozen_folders() -> list[str]:
    """The copies of the folders in `python_path`."""
    return [str(_ROOT / folder) for folder in frozen().get("python_path", ())]
