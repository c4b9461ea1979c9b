"""What a secret looks like: by the name that it stands under, or by its own shape.

A false alarm has a price too, since a concealed value must be given again to resume a run. So
`key=close` and `low_pass=butterworth` are settings, and `key=9f8a7b6c5d` is a secret.
"""

import re
from collections.abc import Iterator, Sequence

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
HINT = re.compile(
    r"token|secret|pass|pw|key|cred|auth|bearer|basic |cookie|jwt|webhook|login|pin\b"
)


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
    if not HINT.search(text.lower()):
        return
    for found in _AFTER_A_WORD.finditer(text):
        is_header = found[0].lower().startswith(("cookie", "authorization"))
        value = found[1] if is_header else found[1].split()[0]
        if not is_placeholder(value):
            yield found.start(1), found.start(1) + len(value)
    for assigned in _ASSIGNED.finditer(text):
        if HINT.search(assigned[1].lower()) and (given := _VALUE.match(text, assigned.end())):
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
