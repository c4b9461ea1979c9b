"""The built-in corpus: this Python's standard library, which is read and never imported."""

import ast
import re
import sysconfig
import textwrap
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path

from trainshed.errors import UserError
from trainshed.files.find import File
from trainshed.workloads.language.documents import Passage

# Named, so that the sample is much the same in every distribution, and holds no generated tables.
_PACKAGES = (
    "asyncio collections concurrent ctypes dbm email html http importlib json logging "
    "multiprocessing pathlib re sqlite3 tomllib unittest urllib wsgiref xml xmlrpc zipfile zoneinfo"
)
_LEFT_OUT = re.compile(r"(^|/)tests?/|_sysconfig|sitecustomize|entities\.py")
_TOPICS = "pydoc_data/topics.py"  # the language reference, as `help` shows it
_DOCSTRING = re.compile(r'(?:\A|(?<=:\n)|(?<=\n\n))[ ]*r?"""(.*?)"""\n', re.DOTALL)


def library_files() -> list[File]:
    root = Path(sysconfig.get_path("stdlib"))
    below = (path for name in _PACKAGES.split() for path in (root / name).rglob("*.py"))
    paths = sorted([*root.glob("*.py"), *below, *root.glob(_TOPICS)])
    if len(paths) < 50:
        raise UserError("This Python has no source files to make a sample of. Set data.path.")
    named = ((path.relative_to(root).as_posix(), path) for path in paths)
    return [
        File(name, str(path), str(path), path.stat().st_size)
        for name, path in named
        if not _LEFT_OUT.search(name)
    ]


def code(files: list[File]) -> Iterator[Passage]:
    """Each module without its documentation strings, which are the other source."""
    for file in files:
        if file.name != _TOPICS:
            yield Passage(_DOCSTRING.sub("", _source(file)).encode(), True)


def docs(files: list[File]) -> Iterator[Passage]:
    """Each paragraph once: the reference repeats whole topics, which would leak across splits."""
    seen = set()
    for paragraphs in (each for file in files for each in _documents(file)):
        new = [each for each in dict.fromkeys(paragraphs) if each and each not in seen]
        seen.update(new)
        yield Passage("".join(f"{each}\n\n" for each in new).encode(), True)


def _documents(file: File) -> Iterator[list[str]]:
    if file.name == _TOPICS:
        nodes = ast.walk(ast.parse(_source(file)))
        topics = next(node for node in nodes if isinstance(node, ast.Dict))
        yield from map(_paragraphs, ast.literal_eval(topics).values())
    else:
        strings = map(_dedented, _DOCSTRING.findall(_source(file)))
        yield [paragraph for string in strings for paragraph in _paragraphs(string)]


def _paragraphs(text: str) -> list[str]:
    return [paragraph.strip("\n") for paragraph in text.split("\n\n")]


def _dedented(docstring: str) -> str:
    first, _, rest = docstring.partition("\n")
    return f"{first.strip()}\n{textwrap.dedent(rest)}".strip()


def _source(file: File) -> str:
    return decode_source(Path(file.location).read_bytes())
