"""The figures of the weights that a run kept. MLflow's own table shows each metric's last value."""

from mlflow.entities import Dataset, Metric

from trainshed.engine.monitor import LOSS
from trainshed.runs.directory import RunDir
from trainshed.runs.metrics import History, read_rows
from trainshed.tracking.client import MirroredRun
from trainshed.tracking.tags import with_valid_keys


def best_of(run: RunDir) -> dict[str, float]:
    """The monitored metric, and the epoch and the step at which it chose the weights."""
    result = run.result() or {}
    training, details = result.get("training"), result.get("details", {})
    monitored = details.get("monitored")
    # Each fold has its own best, and a module that logs no loss has none.
    if not training or run.config().folds or (details.get("as_logged") and not monitored):
        return {}
    if monitored:
        value = result["metrics"].get(monitored)
    else:
        curve = History(row for row, _ in read_rows(run.metrics)).curves.get(LOSS, {})
        value = point.value if (point := curve.get(training["best_step"])) else None
    values = {
        f"best/{monitored or LOSS}": value,
        "best/epoch": training["best_epoch"],
        "best/step": training["best_step"],
    }
    return with_valid_keys({key: value for key, value in values.items() if value is not None})


def _best_so_far(run: RunDir, step: int) -> dict[str, float]:
    """Of a run without a result. After its checkpoint's `step`, a resume may go another way."""
    config, curves = run.config(), History(row for row, _ in read_rows(run.metrics)).curves
    name = next((name for name in config.monitor.names if name in curves), "")
    kept = {at: point.value for at, point in curves.get(name, {}).items() if at <= step}
    if config.folds or not kept:
        return {}
    best = min(kept, key=lambda at: config.monitor.sign * kept[at])
    epoch = {"best/epoch": point.value} if (point := curves.get("epoch", {}).get(best)) else {}
    return with_valid_keys({f"best/{name}": kept[best], "best/step": best} | epoch)


def send_best(mirrored: MirroredRun) -> None:
    """At the run's last step, so that those of a continued run replace the earlier ones."""
    run, status = mirrored.run, mirrored.status
    if status.active:
        return
    if status.state != "finished":
        best = _best_so_far(run, step := status.checkpoint_step or 0)
    elif best := best_of(run):
        step = (run.result() or {})["training"]["steps"]
    ended, has = int(status.heartbeat.timestamp() * 1000), mirrored.stored.data.metrics
    if new := [Metric(k, value, ended, step) for k, value in best.items() if has.get(k) != value]:
        mirrored.client.log_batch(mirrored.id, new)


def send_scores(mirrored: MirroredRun, model_id: str, dataset: Dataset | None) -> None:
    """MLflow logs a model's metric to its run as well, but drops a point that the run has."""
    client, result = mirrored.client, mirrored.run.result() or {}
    figures = {"objective": result.get("objective")} | result.get("metrics", {})
    data = {"dataset_name": dataset.name, "dataset_digest": dataset.digest} if dataset else {}
    scores = []
    for key, value in (with_valid_keys(figures) | best_of(mirrored.run)).items():
        points = [m for m in client.get_metric_history(mirrored.id, key) if m.value == value]
        if point := max(points, key=lambda m: (m.step, m.timestamp), default=None):
            scores.append(Metric(key, value, point.timestamp, point.step, model_id, **data))
    if scores:
        client.log_batch(mirrored.id, scores)
