"""Lines of an image's name and its caption, without a header: Flickr8k's, and their relatives."""

import re

from trainshed.tables.prose import unquoted
from trainshed.workloads.captioning.images import SUFFIXES

_FILE = rf"\.(?:{'|'.join(suffix[1:] for suffix in sorted(SUFFIXES))})(?:\.\d+)?"
IMAGE_NAME = re.compile(rf"{_FILE}(?:#\d+)?$", re.IGNORECASE)
# Flickr8k's `name.jpg#0<TAB>caption`, and a name and a caption without the number or a header.
_PAIR = re.compile(
    rf"""\s*"?([^\t;|"]*?{_FILE}|[^\s,;|"]+(?=\#\d))(?:\#\d+)?"?(?: *[\t,;|] *| +|$)(.*)""",
    re.IGNORECASE,
)


def pairs(text: str) -> tuple[list[list[str]], list[int]]:
    """Name and caption from each line, and the numbers of the lines that hold no such pair."""
    rows, others = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if found := _PAIR.fullmatch(line):
            rows.append([found[1].strip(), unquoted(found[2].strip())])
        elif line.strip(' \t,;|"'):
            others.append(number)
    return rows, others
