"""The short table that a run ends with."""

from typing import Any


def summary_table(result: dict[str, Any]) -> str:
    rows = {result["model"]: result["metrics"]} | result["baselines"]
    columns = [key for key in result["metrics"] if key.startswith("test/")]
    width = max(map(len, rows))
    lines = [" " * width + "".join(f"{key:>16}" for key in columns)]
    for name, metrics in rows.items():
        lines.append(f"{name:<{width}}" + "".join(f"{metrics[key]:>16.5g}" for key in columns))
    return "\n".join([*lines, "", result["verdict"]])
