"""Which of a project's files are source or settings, and which of them hold a secret."""

import ast
import json
import re
import tomllib
import warnings
from collections.abc import Iterator
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import yaml

from trainshed.config.secrets import Keys, map_values
from trainshed.config.sensitive import (
    HINT,
    SHORTEST,
    is_placeholder,
    is_secret_under,
    secret_spans,
    shaped_like_secrets,
)

_SOURCE = re.compile(
    r".*\.(py|pyi|pyx|pxd|c|cc|cpp|cu|cuh|h|hpp|rs|sh|jinja|j2)|Makefile|Dockerfile|py\.typed"
)
_CONFIG = re.compile(r".*\.(ya?ml|toml|ini|cfg)|(requirements|constraints)[\w.-]*\.txt")
# JSON is as often records or a key, so it must say that it is settings.
_JSON_CONFIG = re.compile(r"(.*[/_.-])?(conf|configs?|settings|h?params)([/_.-].*)?\.json")
_CREDENTIALS = re.compile(
    r"(.*/)?("
    r"[^/]*\.(env|pem|key|p12|pfx|jks|kdbx|ppk|tfvars|tfstate)|\.env(rc|\.[^/]*)"
    r"|[._](netrc|pgpass|pypirc|npmrc|git-credentials|boto|s3cfg|my\.cnf)|kaggle\.json"
    r"|id_(rsa|dsa|ecdsa|ed25519)[^/]*|\.(ssh|aws|gnupg|kube|azure|kaggle|docker)/.*"
    r"|(secrets?|credentials?)(/.*)?\.(json|ya?ml|toml|ini|cfg)"
    r"|(client_secret|service[_-]account)[^/]*\.json|"
    r"(tokens?|api[_-]?keys?)\.(json|txt|ya?ml|toml|ini|cfg)"
    r")",
    re.IGNORECASE,
)
_PRIVATE_NAME = re.compile(r"(secret|credential|password)[^/]*$(?<!\.py)", re.IGNORECASE)
_PRIVATE_MODULE = re.compile(r"(secret|credential|password|api_?key)s?\.py$", re.IGNORECASE)
_PRIVATE_FOLDER = re.compile(r"(^|/)(secrets?|credentials?)/", re.IGNORECASE)


def is_source_or_config(name: str) -> bool:
    """`name` is a path within the project, here and below."""
    last = name.rpartition("/")[2]
    return bool(_SOURCE.fullmatch(last) or _CONFIG.fullmatch(last) or _JSON_CONFIG.fullmatch(name))


def is_source(name: str) -> bool:
    return _SOURCE.fullmatch(name.rpartition("/")[2]) is not None


def is_hidden(name: str) -> bool:
    return "/." in f"/{name}"


def is_data(name: str) -> bool:
    """Whether an entry of a folder of data is part of it. A book may be called secret_garden."""
    return not (is_hidden(name) or _CREDENTIALS.fullmatch(name))


def is_named_like_a_secret(name: str, *, tracked: bool) -> bool:
    """A package that git tracks may be called `credentials`."""
    in_folder = _PRIVATE_FOLDER.search(name) and not (tracked and is_source(name))
    return bool(_CREDENTIALS.fullmatch(name) or _PRIVATE_NAME.search(name) or in_folder)


@lru_cache(maxsize=1024)
def secrets_in(name: str, text: str) -> frozenset[str]:
    """The secrets that are written out in a file."""
    found = [text[start:end] for start, end in shaped_like_secrets(text)]
    if _PRIVATE_MODULE.search(name):  # there, any constant may be one
        found += re.findall(r"(?m)^\w+ *= *['\"](\S+)['\"]$", text)
    needs_parsing = HINT.search(text.lower())
    for label, value in _labelled_values(PurePath(name).suffix, text) if needs_parsing else ():
        if label and is_secret_under(label, value):
            found.append(str(value))
        found += [str(value)[start:end] for start, end in secret_spans(str(value))]
    return frozenset(filter(_could_be_a_secret, found))


def _could_be_a_secret(text: str) -> bool:
    """Not a variable's name, a blank to fill in or a regular expression."""
    is_code = re.fullmatch(r"[A-Z]+(_[A-Z]+)+|\$\(.*|.*\$\{.*|.*\\[wsd].*", text)
    return len(text) >= SHORTEST and not is_placeholder(text) and not is_code


def _labelled_values(suffix: str, text: str) -> list[tuple[Keys, str | int]]:
    """Each value with the keys that lead to it. A text that does not parse is one value."""
    values: list[tuple[Keys, str | int]] = [((), line) for line in re.findall("#.*", text)]
    try:
        if suffix in (".py", ".pyi"):
            return [*values, *_python_strings(text)]
        map_values(_PARSERS[suffix](text), lambda _, label, value: values.append((label, value)))
    except (KeyError, SyntaxError, ValueError, RecursionError, yaml.YAMLError):
        return [((), text)]
    return values


def _yaml(text: str) -> Any:
    """Every value as the text that stands in the file, and no tag is acted on."""
    if len(re.findall(r"[:-] +\*\w|[\[,] *\*\w", text)) > 20:
        raise ValueError("aliases may multiply a small file beyond any memory")
    return list(yaml.load_all(text, yaml.BaseLoader))


_PARSERS: dict[str, Any] = {
    ".yaml": _yaml,
    ".yml": _yaml,
    ".json": json.loads,
    ".toml": tomllib.loads,
}


def _python_strings(text: str) -> Iterator[tuple[Keys, str]]:
    """Only of the statements that hold a telling word: a walk through all would delay each run."""
    lines = re.split(r"\r\n?|\n", text.lower())
    if not (hints := [number for number, line in enumerate(lines, 1) if HINT.search(line)]):
        return
    with warnings.catch_warnings(action="ignore"):  # about the user's escapes
        waiting: list[ast.AST] = [*ast.parse(text).body]
    for node in waiting:
        if not isinstance(node, ast.stmt):
            yield from _constants(node, ())
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            waiting += ast.iter_child_nodes(node)
        elif any(node.lineno <= line <= (node.end_lineno or line) for line in hints):
            yield from _constants(node, ())


def _constants(node: ast.AST, label: Keys) -> Iterator[tuple[Keys, str]]:
    """The strings of Python source, each with the names that it is assigned or passed to."""
    named: list[tuple[ast.AST | None, Keys]]
    match node:
        case ast.Constant(value=str(text)):
            yield label, text
            return
        case ast.Assign(targets=[*_, target]) | ast.AnnAssign(target=target):
            named = [(node.value, _name_of(target))]
        case ast.keyword(arg=str(name)):
            named = [(node.value, (name,))]
        case ast.Dict():
            pairs = zip(node.keys, node.values, strict=True)
            named = [(value, (*label, *_name_of(key))) for key, value in pairs]
        case ast.arguments():
            names = [*reversed([*node.posonlyargs, *node.args])][: len(node.defaults)]
            defaults = [*reversed(node.defaults), *node.kw_defaults]
            given = zip([*names, *node.kwonlyargs], defaults, strict=True)
            named = [(default, (argument.arg,)) for argument, default in given]
        case ast.Call(args=[first, second]) if _name_of(node.func) in _LOOK_UPS:
            named = [(second, _name_of(first))]
        case ast.Call(args=[*_, last]) if _name_of(node.func) in _LOG_INS:
            named = [(last, ("token",)), *((each, ()) for each in ast.iter_child_nodes(node))]
        case ast.List() | ast.Tuple() | ast.Set() | ast.BoolOp() | ast.BinOp():
            named = [(child, label) for child in ast.iter_child_nodes(node)]
        case _:
            named = [(child, ()) for child in ast.iter_child_nodes(node)]
    for child, keys in named:
        yield from _constants(child, keys) if child else ()


_LOOK_UPS = (("get",), ("getenv",), ("setdefault",), ("putenv",))  # (NAME, value)
_LOG_INS = (("login",), ("HTTPBasicAuth",))  # the last argument is the password


def _name_of(node: ast.AST | None) -> Keys:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)):
            return (name,)
        case ast.Subscript():
            return _name_of(node.slice)
    return ()
