"""Do as a message says: its `data.KEY=VALUE` words go through the shell's and Hydra's grammar."""

import re
import shlex

import pytest

from trainshed.config.overrides import single
from trainshed.errors import UserError

_WORD = re.compile(r"'data\.[\w.]+=.*?'(?=[\s.,]|$)|data\.[\w.]+=\S*[^\s.,;]")


def advised(message):
    """The options of the first piece of advice, which is a run of such words."""
    found = re.search(rf"(?:(?:{_WORD.pattern}) ?)+", message)
    assert found, f"no option is advised: {message}"
    options = {}
    for override in map(single, shlex.split(found[0])):
        _, key, *entry = override.key_or_group.split(".")
        options[key] = (
            options.get(key, {}) | {entry[0]: override.value()} if entry else override.value()
        )
    return options


def followed(read, match=None):
    """What `read` gives with the options that its refusal advises."""
    with pytest.raises(UserError, match=match) as refusal:
        read()
    return read(**advised(str(refusal.value)))
