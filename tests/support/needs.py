import os

import pytest


def require(condition, reason):
    """Skip when something is missing; in CI, where nothing may be missing, fail."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
