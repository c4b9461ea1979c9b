"""Keep secrets out of logs, run directories and MLflow.

In a config a secret is replaced by a reference to an environment variable, which the worker reads.
In other text it is replaced by stars. secret_patterns.py says what counts as one.
"""

import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from trainshed.config.secret_patterns import (
    SHORTEST,
    STARS,
    Keys,
    is_secret_under,
    looks_random,
    map_values,
    secret_spans,
    shaped_like_secrets,
    starred,
)
from trainshed.errors import UserError

REFERENCE = re.compile(r"\$\{oc\.env:(\w+)\}")
DECODED = re.compile(rf"\$\{{oc\.decode:{REFERENCE.pattern}\}}")  # a number, a list or a mapping
STAND_IN = "TRAINSHED_SECRET_"  # how the variable begins that takes the place of a literal secret
# The variables that configs refer to. In the environment, so that every child process knows them.
REFERRED_TO = "TRAINSHED_REFERENCES"
UNMISTAKABLE = 12
_HOOKS = ("callbacks", "logger")
_PARTS = ("model", "data", "launcher", *_HOOKS)  # where a reference may stand within a text


def references_in(tree: Any) -> list[str]:
    return list(dict.fromkeys(REFERENCE.findall(json.dumps(tree, default=str))))


def treat_as_secret(names: Iterable[str]) -> None:
    """From now on these variables' values are blanked out, whatever their names."""
    if names := list(names):
        os.environ[REFERRED_TO] = " ".join(sorted({*_guarded(), *names}))


def _guarded() -> list[str]:
    return os.environ.get(REFERRED_TO, "").split()


def _secret_variables(also: Iterable[str] = ()) -> dict[str, str]:
    """Secret values and the variables that hold them. The path of a file here is no secret."""
    names = set(also)
    return {
        value: name
        for name, value in os.environ.copy().items()
        if len(value) >= SHORTEST
        and name != "PWD"
        and (name in names or name.startswith(STAND_IN) or is_secret_under([name], value))
        and not (value.startswith("/") and os.path.exists(value))  # noqa: PTH110 - it cannot raise
    }


def secret_values() -> list[str]:
    """The environment's secrets that no text would hold by chance."""
    return [value for value in _secret_variables() if len(value) >= UNMISTAKABLE]


def scrubber() -> Callable[[str], str]:
    """A function that blanks out the secrets in a text."""
    stars = star_values()
    return lambda text: starred(text := stars(text), secret_spans(text))


def star_values(also: Iterable[str] = ()) -> Callable[[str], str]:
    """A function that blanks out the environment's secrets, and `also` these."""
    values = (*_secret_variables(_guarded()), *also)
    forms = {form for value in values for form in _forms(value) if len(form) >= SHORTEST}
    longest_first = sorted(forms, key=lambda form: (-len(form), form))

    def star(text: str) -> str:
        for form in longest_first:
            text = text.replace(form, STARS)
        return text

    return star


def _forms(value: str) -> Iterator[str]:
    """A program may print a secret escaped, line by line, or without the text around it."""
    yield from (value, json.dumps(value)[1:-1], repr(value)[1:-1])
    yield from (quote(os.fsencode(value), safe=""), quote_plus(os.fsencode(value)))
    inner = [value[start:end] for start, end in secret_spans(value)]
    yield from (unquote(re.split("[:=]", part, maxsplit=1)[-1]) for part in inner)
    yield from (line.strip() for line in value.splitlines() if len(line.strip()) >= UNMISTAKABLE)
    for word in re.split(r"[\s;,=\"'{}\[\]]+", value):
        if len(word) >= UNMISTAKABLE and not word.isalpha():
            yield word


def conceal(tree: dict[str, Any]) -> dict[str, Any]:
    """Replace each secret by a reference, and put it in the environment for the worker."""
    known = _secret_variables()

    def hide(path: Keys, label: Keys, value: str | int) -> Any:
        if not _is_secret(label, value, known):
            return value
        if path == ("run_name",):  # it is only ever shown
            return scrubber()(str(value))
        if path[0] == "tags" or path[:2] in (("mlflow", "tags"), ("mlflow", "description")):
            return shown if (shown := scrubber()(str(value))) != str(value) else STARS
        text = str(value)
        if _may_refer(path, text):
            text = REFERENCE.sub(lambda found: os.environ.get(found[1], found[0]), text)
        name = known.get(text) or stand_in(path, text)
        stays_a_number = isinstance(value, int) and not path[-1].lower().endswith("password")
        return decoded(name) if stays_a_number else reference(name)

    tree = map_values(tree, hide)
    treat_as_secret(references_in(tree))
    return tree


def reference(name: str) -> str:
    return f"${{oc.env:{name}}}"


def decoded(name: str) -> str:
    return f"${{oc.decode:{reference(name)}}}"


def blanked(tree: dict[str, Any], under: str) -> dict[str, Any]:
    """The settings under a dotted key, with stars for what `conceal` would take out.

    A feature's arguments arrive revealed. What they hold of a referred variable is shown as $NAME.
    """
    known = _secret_variables()
    referred = {name: os.environ.get(name, "") for name in _guarded() if under == "features"}

    def blank(_: Keys, label: Keys, value: str | int) -> Any:
        if _is_secret(label, value, known):
            return STARS
        names = [f"${name}" for name, text in referred.items() if _overlap(text, str(value))]
        return " ".join(names) or value

    return map_values(tree, blank, tuple(filter(None, under.split("."))))


def _overlap(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=len)
    return bool(short) and (short == long or (len(short) >= SHORTEST and short in long))


def is_secret(path: Keys, value: str | int) -> bool:
    return _is_secret(path, value, _secret_variables())


def _is_secret(path: Keys, value: str | int, known: dict[str, str]) -> bool:
    if isinstance(value, int):
        return is_secret_under(path, value)
    if path[-1] == "_target_" or REFERENCE.fullmatch(value) or DECODED.fullmatch(value):
        return False
    text = REFERENCE.sub(STARS, value)
    is_only_a_frame = text != value and not re.search(r"\d|[^\W_]{13}", text)  # "Bearer ${...}"
    if is_secret_under(path, value) and not is_only_a_frame:
        return True
    is_file = text.startswith("/")  # folders may be called key=AAPL
    if any(shaped_like_secrets(text) if is_file else secret_spans(text)):
        return True
    is_url = text.startswith(("http://", "https://"))
    if path[0] in _HOOKS and is_url and any(map(looks_random, re.split("[/?&=]", text)[3:])):
        return True  # whoever knows a hook's address can post to it
    # A weak password such as "postgres" may be a word of the config by chance.
    least = SHORTEST if {*_HOOKS, "features"} & {*path} else UNMISTAKABLE
    return any(secret in text for secret in known if len(secret) >= least)


def stand_in(path: Keys, text: str) -> str:
    """A variable that now holds the text. Numbered when a sweep gives one key several values."""
    stem = stand_in_stem(path)
    names = (f"{stem}_{number}" if number > 1 else stem for number in itertools.count(1))
    return next(name for name in names if os.environ.setdefault(name, text) == text)


def stand_in_stem(path: Keys) -> str:
    return STAND_IN + re.sub(r"\W", "_", "_".join(path)).upper()


def reveal(tree: dict[str, Any]) -> dict[str, Any]:
    """Undo `conceal`, from the environment."""

    def show(path: Keys, _: Keys, value: str | int) -> Any:
        if isinstance(value, int) or not _may_refer(path, value):
            return value
        for name in REFERENCE.findall(value):
            if name not in os.environ:
                what = "is a secret" if name.startswith(STAND_IN) else "comes from the environment"
                raise UserError(
                    f"{'.'.join(path)} {what}, so the run did not store it. "
                    f"Give it again, or set {name}."
                )
        return expand(value)

    treat_as_secret(references_in(tree))
    return map_values(tree, show)


def _may_refer(path: Keys, text: str) -> bool:
    return path[0] in _PARTS or bool(REFERENCE.fullmatch(text) or DECODED.fullmatch(text))


def expand(text: str) -> Any:
    """The value that a text stands for. A reference to a variable that is not set stays."""
    if (found := DECODED.fullmatch(text)) and found[1] in os.environ:
        from omegaconf import OmegaConf

        return OmegaConf.to_container(OmegaConf.create([text]), resolve=True)[0]  # type: ignore[index]
    return REFERENCE.sub(lambda found: os.environ.get(found[1], found[0]), text)
