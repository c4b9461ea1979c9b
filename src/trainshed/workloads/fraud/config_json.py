"""`model.config_json`: the hyper-parameters of a config for NVIDIA's fraud training container."""

import json
import logging
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from trainshed.config.validation import refuse
from trainshed.errors import UserError, suggest
from trainshed.workloads.fraud.model import Gnn, Xgb

logger = logging.getLogger(__name__)

KINDS = ("GNN_XGBoost", "GraphSAGE_XGBoost")  # its newer name and its older
_GROUPS = {"gnn": Gnn.model_fields, "xgb": Xgb.model_fields}
_FORM = '{"models": [{"kind": "GNN_XGBoost", "hyperparameters": {"gnn": {...}, "xgb": {...}}}]}'


def settings(content: bytes) -> dict[str, Any]:
    """The file's values, under the keys that a command line would give them."""
    tree = _parsed(content)
    model = _only_model(tree["models"])
    groups = model.get("hyperparameters")
    if not isinstance(groups, dict) or not all(isinstance(each, dict) for each in groups.values()):
        raise UserError(f"its hyperparameters must have the form {_FORM}.")
    problems = [
        *_unknown(tree, ("paths", "models"), ""),
        *_unknown(model, ("kind", "gpu", "hyperparameters"), "models[]."),
        *_unknown(groups, _GROUPS, "hyperparameters."),
    ]
    values: dict[str, Any] = {}
    for group in filter(_GROUPS.__contains__, groups):
        problems += _unknown(groups[group], _GROUPS[group], f"{group}.")
        values |= {f"model.{group}.{key}": value for key, value in groups[group].items()}
    refuse([*problems, *_not_single(values)])
    if tree.get("paths"):
        _say_once("its paths are not used: data.path names the transactions, run_dir the output.")
    if model.get("gpu", "single") != "single":
        _say_once("its gpu is not used: hardware.devices sets how many devices train.")
    return values


def _parsed(content: bytes) -> dict[str, Any]:
    try:
        tree = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"it is not JSON ({error}). Look for comments and stray commas.") from None
    models = tree.get("models") if isinstance(tree, dict) else None
    if not (models and isinstance(models, list) and all(isinstance(m, dict) for m in models)):
        raise UserError(f"it lists no models. It must have the form {_FORM}.")
    return tree


def _only_model(models: list[dict[str, Any]]) -> dict[str, Any]:
    for kind in (model.get("kind") for model in models):
        if kind not in KINDS:
            plain = " Every run also scores plain XGBoost." if kind == "XGBoost" else ""
            raise UserError(f"the kind {kind} is not supported. {suggest(str(kind), KINDS)}{plain}")
    if len(models) > 1:
        raise UserError(
            f"it lists {len(models)} models, and a run trains one. Give each a file, and sweep "
            "them: -m model.config_json=a.json,b.json"
        )
    return models[0]


def _unknown(node: dict[str, Any], known: Iterable[str], under: str) -> Iterator[str]:
    for key in node:
        if key not in known:
            root = "lr" if key == "learning_rate" else key
            elsewhere = under == "gnn." and root in ("lr", "weight_decay")
            hint = f"Remove it, and add {root}={node[key]} to the command." if elsewhere else ""
            yield f"{under}{key} is not a key. {hint or suggest(key, known)}"


def _not_single(values: dict[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, list | dict):
            sweep = f"-m {key}={','.join(map(str, value))}"
            yield f"{key.removeprefix('model.')} must be one value. To try several, use {sweep}"


@cache  # a sweep reads the file for each trial
def _say_once(text: str) -> None:
    logger.warning("model.config_json: %s", text)
