"""A model's input example. Its rows are made up, since more people may see a store than the data.

It holds only what model.json holds too: the names of columns, series and categories.
"""

import json
import math
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from trainshed.runs.model_folder import Column, Manifest
from trainshed.tables.timeline import DAY, MEMORY

_FIRST_DAY = datetime(2001, 1, 1)  # a Monday
_MOST_NUMBERS = 200_000
_GREY_PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
)
_TEXTS = {"prompt": "Once upon a time", "image": _GREY_PNG}


def write_example(manifest: Manifest, model: Path, folder: Path) -> dict[str, str] | None:
    """Returns MLmodel's entry for it. `model` is the model folder."""
    info = {"artifact_path": "input_example.json"}
    if manifest.inputs:
        columns = _columns(manifest, model)
        example: Any = {"columns": list(columns), "data": [*zip(*columns.values(), strict=True)]}
        info |= {"type": "dataframe", "pandas_orient": "split"}
        request = {"dataframe_split": example}
    elif example := _zeros(manifest.details.get("batch", {})):
        info["type"], request = "ndarray", {"inputs": example}
    else:
        return None
    info["serving_input_path"] = "serving_input_example.json"
    for key, content in (("artifact_path", example), ("serving_input_path", request)):
        (folder / info[key]).write_text(json.dumps(content, separators=(",", ":")))
    return info


def _zeros(batch: dict[str, Any]) -> Any:
    """One sample for a LightningModule: a dict's tensors, or one that has at most a label."""
    fields, is_dict = batch.get("fields", []), batch.get("kind") == "dict"
    shapes = {field["key"]: (1, *field["shape"]) for field in fields if field["dtype"]}
    if not 0 < sum(map(math.prod, shapes.values())) <= _MOST_NUMBERS:
        return None
    zeros = {key: np.zeros(shape, int).tolist() for key, shape in shapes.items()}
    return zeros if is_dict else zeros.get(0) if len(fields) <= 2 else None


def _columns(manifest: Manifest, model: Path) -> dict[str, list[Any]]:
    if "preprocessing" in manifest.details:
        return _panel(manifest)
    inputs = [column for column in manifest.inputs if column.required]
    history = manifest.files.get("history.parquet")
    zone = history and getattr(pl.read_parquet_schema(model / history)["time"], "time_zone", None)
    times = [f"{_FIRST_DAY.isoformat()}{'Z' if zone else ''}"]
    return {c.name: _cells(c, times, _TEXTS.get(c.name, "example")) for c in inputs}


def _panel(manifest: Manifest) -> dict[str, list[Any]]:
    """One series, or the two that a relative return needs."""
    saved = manifest.details["preprocessing"]
    names = saved["symbols"][: 2 if saved["config"].get("target") == "relative_return" else 1]
    parts = [_series(manifest, name, phase) for phase, name in enumerate(names)]
    return {name: [cell for part in parts for cell in part[name]] for name in parts[0]}


def _series(manifest: Manifest, series: str, phase: int) -> dict[str, list[Any]]:
    """With all the history that a forecast draws on."""
    saved = manifest.details["preprocessing"]
    config, learnt = saved["config"], saved["learnt"]
    roles = learnt.get("roles") or {}  # of a table
    ahead = config["horizon"] if roles.get("known") else 0
    rows = config["context"] + min(MEMORY, _MOST_NUMBERS // len(manifest.inputs))
    rows += config.get("target_lag") or 0
    times = _times(saved, manifest.details["intervals"][0] or DAY, rows + ahead)
    keys, columns = _keys(series, roles), {}
    for column in manifest.inputs:
        if column.required or column.name in ("symbol", "volume"):
            levels = (learnt.get(f"levels/{role}/{column.name}") for role in ("observed", "known"))
            text = next(filter(None, levels), [keys.get(column.name, series)])[0]
            columns[column.name] = _cells(column, times, text, phase)
    for name in roles.get("target", ()):
        columns[name][rows:] = [None] * ahead
    return columns


def _keys(series: str, roles: dict[str, Any]) -> dict[str, str]:
    """A table's series is named by its keys, and by its target if there are several."""
    if len(targets := roles.get("target", ())) > 1:
        series = min((series.removesuffix(f"/{name}") for name in targets), key=len)
    names = [keys] if isinstance(keys := roles.get("series") or [], str) else keys
    return dict(zip(names, series.split("/", len(names) - 1), strict=False))


def _times(saved: dict[str, Any], interval: int, count: int) -> list[Any]:
    """Within `data.hours`, since the model leaves out the rest."""
    from trainshed.market.reading.options import parse_hours

    if not saved["learnt"].get("dated", True):
        return [row * interval // 10**9 for row in range(count)]
    step, zone = timedelta(seconds=interval / 1e9), saved["time_zone"]
    start, span = timedelta(), timedelta(days=1)
    if text := saved["config"].get("hours"):
        hours = parse_hours(text)
        start, span, zone = hours.start, (hours.end - hours.start) % span, hours.zone or zone
    if text and step < span:
        days = (divmod(row, span // step) for row in range(count))
        offsets = [timedelta(days=day) + start + bar * step for day, bar in days]
    else:
        offsets = [start + row * step for row in range(count)]
    times = pl.Series([_FIRST_DAY + offset for offset in offsets])
    if not saved["time_zone"]:
        return [time.isoformat() for time in times]
    if not text:  # even steps, also where the clocks change
        return [f"{time.isoformat()}Z" for time in times]
    times = times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    return [time.isoformat() for time in times.drop_nulls()]


def _cells(column: Column, times: list[Any], text: str, phase: int = 0) -> list[Any]:
    if column.type in ("time", "integer"):
        return times
    if column.type != "number":
        return [text] * len(times)
    return [_number(column.name, row + 7 * phase) for row in range(len(times))]


def _number(name: str, row: int) -> float:
    """A wave. Bars open at the close before, and their extremes lie outside both."""
    before, now = (100 + 5 * math.sin(at / 9) + math.sin(at * at) for at in (row - 1, row))
    bar = {"open": before, "high": max(before, now) + 0.5, "low": min(before, now) - 0.5}
    return round(bar.get(name, now), 2)
