"""`--cfg` and `--info`: what the config is, and which files it comes from."""

from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from trainshed.config.compose import Composer
from trainshed.config.loading import unresolved
from trainshed.config.secrets import conceal, scrubber
from trainshed.errors import UserError, suggest

TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def as_yaml(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=1000)


def shown_config(
    composer: Composer, words: Sequence[str], kind: str, package: str | None, *, resolve: bool
) -> str:
    written = unresolved(composer.compose(words))
    node = {}
    if kind != "job":
        node["hydra"] = _hydra_node(composer, written, words, resolve=resolve)
    if kind != "hydra":
        node |= composer.resolve(written, words) if resolve else written
    node = conceal(node)
    for key in package.split(".") if package else ():
        if not isinstance(node, dict) or key not in node:
            keys = node if isinstance(node, dict) else ()
            raise UserError(f"--package {package}: there is no {key}. {suggest(key, keys)}")
        node = node[key]
    return as_yaml(node)


def _hydra_node(
    composer: Composer, written: dict[str, Any], words: Sequence[str], *, resolve: bool
) -> dict[str, Any]:
    """The keys that apply here, and those that an interpolation can read."""

    def shown(text: str) -> str | None:
        return scrubber()(composer.interpolate(text, written, facts) if resolve else text) or None

    settings, facts = composer.settings(words), composer.facts(written, words)
    facts["job"]["name"] = shown(facts["job"]["name"])
    return {
        "mode": settings.mode or None,
        "sweeper": {"params": dict(settings.params) or None},
        "run": {"dir": shown(settings.run_dir)},
        "sweep": {"dir": shown(settings.sweep_dir)},
    } | facts


def info(composer: Composer, words: Sequence[str], topic: str) -> str:
    if topic not in TOPICS:
        raise UserError(f"--info {topic}: there is no such topic. {suggest(topic, TOPICS)}")
    if topic == "plugins":
        return "Hydra's plugins are not used. See the groups launcher and search, and parallel.\n"
    chosen, loader = composer.chosen(words), composer.loader
    if topic == "defaults-tree":
        root = loader.defaults(chosen.words).defaults_tree.children[-1]  # the first is Hydra's own
        return _page("Defaults Tree", _branches(root))
    if topic == "defaults":
        return _page("Defaults List", _rows(loader.defaults(chosen.words).defaults))
    shown: dict[str, Any] = {"searchpath": list(map(str, composer.folders))}
    if topic != "searchpath":
        shown["choices"] = chosen.choices
    if topic == "config":
        shown["config"] = conceal(unresolved(composer.compose(words)))
    return as_yaml(shown)


def _page(title: str, lines: Iterator[str]) -> str:
    return "\n".join([title, "*" * len(title), *lines, ""])


def _branches(tree: Any, indent: str = "") -> Iterator[str]:
    node, children = getattr(tree, "node", tree), getattr(tree, "children", None) or ()
    if getattr(node, "group", None) is None:
        name = node.get_config_path()
    else:
        name = f"{node.get_override_key()}: {node.get_name() or 'null'}"
    yield f"{indent}{name}{':' if children else ''}"
    for child in children:
        yield from _branches(child, f"{indent}  ")


def _rows(defaults: list[Any]) -> Iterator[str]:
    """In the order of merging: a later file wins."""
    rows = [("Config path", "Package", "Parent")] + [
        (each.config_path, each.package or "_global_", each.parent or "")
        for each in defaults
        if not each.config_path.startswith("hydra/")
    ]
    width = max(len(text) for row in rows for text in row[:2]) + 2
    return (f"{path:<{width}}{package:<{width}}{parent}".rstrip() for path, package, parent in rows)
