"""What a secret looks like: by the name that it stands under, by its shape, or by its file.

A false alarm has a price too, since a concealed value must be given again to resume a run. So
`key=close` and `low_pass=butterworth` are settings, and `key=9f8a7b6c5d` is a secret.
"""

import ast
import json
import re
import tomllib
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import yaml

from trainshed.files.walk import is_hidden

Keys = tuple[str, ...]  # the way to a value in a config

STARS = "***"
SHORTEST = 6  # shorter values, such as "true", would blank out ordinary words

_SECRET_NAME = re.compile(
    r"(?:token|secrets?|passw(?:or)?ds?|pass_?phrase|passcode|(?:api|access|private|secret)_?keys?"
    r"|(?:^|_)(?:credentials?|creds|webhook|auth|authorization|bearer|cookies?|jwt|pwd|pw|pass))"
    r"(?:_url|_id|_\d+)?$"
)
_KEY_NAME = re.compile(r"(?:^|_)key(?:_\d+)?$")
_HARMLESS_NAME = re.compile(
    r"(?:^|_)(?:(?:forward|backward|first|second|single|multi|one|two|low|high|band|per|by)_pass"
    r"|(?:sort|group|join|primary|foreign|partition|cache|index|public|object|s3|metric|monitor"
    r"|loss|label|target|input|output|column|feature|text|image|time|state|dict|config)_key)$"
)
# The telling word may also come first, or be joined to another: `api_key_prod`, `dbpass`.
_WITHIN_A_NAME = re.compile(r"(?:^|_)(?:passw(?:or)?d|secret|api_?key)\d*(?:_|$)")
_PERHAPS_WITHIN = re.compile(r"(?:token|key|pass|pwd|auth|login)\d*(?:_|$)")
_ABOUT_A_SECRET = re.compile(r"_(?:file|path|dir|env|var|name|field|prompt|pattern|sock|type)s?$")
_SECTION = re.compile(r"(?:^|_)(?:secrets?|credentials?|creds|passwords|cookies|api_keys)$")
_PASSWORD_NAME = re.compile(r"(?:passw(?:or)?d|pass_?phrase|passcode|(?:^|_)(?:pwd|pw|pin))$")
_WORD = r"(?:[A-Z]?[a-z]{1,12}|[A-Z]?[a-z]{2,8}[A-Z][a-z]{2,8}|[A-Z]{1,5}|[A-Za-z]{0,3}\d{1,3})"
_PLAIN = re.compile(rf"(?=.{{1,32}}$){_WORD}(?:[_/. ](?:{_WORD}|\d{{1,3}}[a-z]{{1,3}}))*")
_PLACEHOLDER = re.compile(
    r"\$\{.*|\$[A-Z_]+|\{.*|<.*>?|\[.*|%s|[.?*x-]*|none|null|true|false|.*\*\*\*\d*", re.IGNORECASE
)

URL_SECRET = re.compile(
    r"(?<=://)(?:[^/\s:@]*:(?!\d+/)[^\s@]+|[^/\s:@]{20,})(?=@)"  # user:password@, or a token@
    r"|(?<![^\s'\"=])\w+:[^\s@]+(?=@(?:tcp|unix)\()"  # the same in Go's MySQL form
    r"|(?<=[?&])[\w-]*(?:token|sig|signature|key|secret|password|credential|auth|pwd)=[^&\s'\"]+"
    r"|(?:(?<=hooks\.slack\.com/)|(?<=hooks\.zapier\.com/)|(?<=/api/webhooks/)|(?<=/webhookb2/)"
    r"|(?<=/with/key/)|(?<=hc-ping\.com/))[\w/@-]+"
    r"|(?<=/bot)\d+(?::|%3A)[\w-]+|(?<=api\.telegram\.org/bot)[^/\s'\"]+",
    re.IGNORECASE,
)
# The forms that vendors give their keys, so that scanners can know them.
_VENDOR_KEY = re.compile(
    r"(?<![\w-])(?:(?:sk|[sr]k_live|gh[pousr]|github_pat|glpat|hf|pypi|db|wandb_v1|xox[abprs])[_-]"
    r"(?=[\w-]*[A-Z\d][a-z]+[A-Z\d])[\w-]{20,}"
    r"|A[KS]IA[A-Z\d]{16}|AIza[\w-]{35}|\d{8,10}:[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
)
_AFTER_A_WORD = re.compile(
    r"(?<!\w)(?:Bearer +(?=\S*[\d_-])|Basic +(?=[\w+/]{12,}=|\w*[a-z][A-Z]\w*\d)|"
    r"(?i:cookie|authorization): *"
    r"|--(?:password|token|api-key|secret) +(?!-))((?<=[: ])[^\s'\"][^\n'\"]{5,})"
)
_ASSIGNED = re.compile(r"(?<![\w.-])([\w.-]+)['\"]?[ \t]*(=(?!=)|:(?!//))[ \t]*")
_VALUE = re.compile(r"\"((?:[^\"\\\n]|\\.)*)\"|'([^'\n]*)'|['\"]?([^\s'\"`,;)]+)")
_FURTHER_VALUES = re.compile(r"(?:,[^\s=:,;)]+(?=[\s,]|: |$))+")  # of a sweep: key=a,b
# Text without any of these needs no closer look.
_HINT = re.compile(
    r"token|secret|pass|pw|key|cred|auth|bearer|basic |cookie|jwt|webhook|login|pin\b"
)
_PAIRED = re.compile(r"--[\w-]+|Cookie|Authorization|X-[\w-]+")  # [--password, x], [Cookie, x]


def map_values(
    node: Any, change: Callable[[Keys, Keys, str | int], Any], path: Keys = (), flag: Keys = ()
) -> Any:
    """A copy with `change(path, label, value)` for each text and whole number.

    The label is the path, and in a list also the flag or header that comes before the value.
    """
    if isinstance(node, dict):
        return {key: map_values(value, change, (*path, str(key))) for key, value in node.items()}
    if isinstance(node, list):
        flags = [(str(x).lstrip("-"),) if _PAIRED.fullmatch(str(x)) else () for x in ("", *node)]
        return [map_values(x, change, (*path, str(i)), flags[i]) for i, x in enumerate(node)]
    return change(path, (*path, *flag), node) if type(node) in (str, int) else node


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", name).lower()


def is_secret_under(path: Sequence[str], value: str | int) -> bool:
    """Whether the keys that lead to a value say that it is a secret."""
    names = [_snake_case(word) for word in path if not word.isdigit()]
    if not names or names[-1] == "_target_":
        return False
    *parents, name = names
    if _PASSWORD_NAME.search(name) and (not name.endswith("pin") or str(value).isdigit()):
        return True
    if isinstance(value, int):  # a token may be an index
        return len(str(value)) > SHORTEST and is_secret_under(path, str(value))
    if any(map(_SECTION.search, parents)):
        return True
    if _HARMLESS_NAME.search(name):
        return False
    if _SECRET_NAME.search(name) or (name == "url" and parents[-1:] == ["webhook"]):
        return True
    section = parents[-1:] if parents[:-1] != ["callbacks"] else []  # that is the callback's name
    is_key = _KEY_NAME.search(name) or section in (["keys"], ["tokens"], ["auth"])
    if is_key:
        return bool(value and not _PLAIN.fullmatch(value))
    if _ABOUT_A_SECRET.search(name) or len(value) < SHORTEST:
        return False
    is_opaque = re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[^\s/]{8,}", value) and not _PLAIN.fullmatch(
        value
    )
    return bool(_WITHIN_A_NAME.search(name) or (is_opaque and _PERHAPS_WITHIN.search(name)))


def is_placeholder(value: str) -> bool:
    return _PLACEHOLDER.fullmatch(value) is not None


def looks_random(word: str) -> bool:
    """Long, with letters and digits or both cases mixed as in no name."""
    changes = re.findall(r"(?=\d[A-Za-z]|[A-Za-z]\d|[a-z][A-Z][A-Z\d]|[a-z][A-Z][a-z][A-Z])", word)
    return len(word) >= 16 and len(changes) >= max(4, len(word) / 8)


def shaped_like_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Where a text holds a URL's credentials, a vendor's key or a private key."""
    for pattern in (URL_SECRET, _VENDOR_KEY):
        for found in pattern.finditer(text):
            is_filled_in = re.search(r"(?:\*\*\*|\}|\$[A-Z_]+|%s|>)$", found[0])
            if not (is_filled_in or text.startswith((STARS, "{", "$"), found.end())):
                yield found.span()


def secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where free text holds secrets: those shapes, headers, and `password=...` in any syntax."""
    yield from shaped_like_secrets(text)
    if not _HINT.search(text.lower()):
        return
    for found in _AFTER_A_WORD.finditer(text):
        is_header = found[0].lower().startswith(("cookie", "authorization"))
        value = found[1] if is_header else found[1].split()[0]
        if not is_placeholder(value):
            yield found.start(1), found.start(1) + len(value)
    for assigned in _ASSIGNED.finditer(text):
        if _HINT.search(assigned[1].lower()) and (given := _VALUE.match(text, assigned.end())):
            group = given.lastindex or 0
            if _is_assigned_secret(assigned[1], given[group], in_prose=assigned[2] == ":"):
                swept = _FURTHER_VALUES.match(text, given.end())
                yield given.start(group), swept.end() if swept else given.end(group)


def _is_assigned_secret(name: str, value: str, *, in_prose: bool) -> bool:
    """A colon also stands in sentences: "first pass: training", "missing key: layers.0.bias"."""
    path, value = name.strip("-").split("."), value.rstrip(".:]") or value
    if is_placeholder(value) or not is_secret_under(path, value):
        return False
    if in_prose and path[-1].lower() in ("key", "pass"):
        return looks_random(value)
    is_password = not in_prose and _PASSWORD_NAME.search(_snake_case(path[-1]))
    return bool(is_password) or len(value) >= SHORTEST


def starred(text: str, spans: Iterator[tuple[int, int]]) -> str:
    pieces, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], STARS]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


# A project's files: which are source or settings, and which hold a secret.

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
    needs_parsing = _HINT.search(text.lower())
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
    if not (hints := [number for number, line in enumerate(lines, 1) if _HINT.search(line)]):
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
