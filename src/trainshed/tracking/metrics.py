"""metrics.jsonl in MLflow, which ends with the values of the weights that were kept."""

from collections import defaultdict
from collections.abc import Iterable

from mlflow.entities import Metric

from trainshed.runs.directory import RunDir
from trainshed.runs.metrics import SYSTEM, History, Point, Row, read_rows
from trainshed.tracking.client import MirroredRun
from trainshed.tracking.database import delete_points
from trainshed.tracking.store import sqlite_file
from trainshed.tracking.tags import with_valid_keys

METRICS_A_CALL = 1000


def send_metrics(mirrored: MirroredRun) -> None:
    """`cursor.attempt` is None when it is not known what the store holds."""
    if (cursor := mirrored.cursor).attempt is not None:
        rows = _read(mirrored.run, cursor.offset)
        if not _rewrite_history(cursor.steps, (row for row, _ in rows)):
            _append(mirrored, rows)
            return
    _reconcile(mirrored)


def _read(run: RunDir, offset: int) -> list[tuple[Row, int]]:
    return [(_as_sent(row), end) for row, end in read_rows(run.metrics, offset)]


def _as_sent(row: Row) -> Row:
    """The baselines of a result go into a table instead."""
    kept = {
        k: v for k, v in row.metrics.items() if not (row.is_result and k.startswith("baseline/"))
    }
    return row._replace(metrics=with_valid_keys(kept))


def _rewrite_history(steps: dict[str, int], rows: Iterable[Row]) -> bool:
    """Whether these rows may replace or drop an earlier value; see `History`.

    A repeated result is known by its objective, so one that has none is taken to be repeated.
    """
    steps = {key: step for key, step in steps.items() if not key.startswith(SYSTEM)}
    for row in rows:
        if row.unranked or (_is_progress(row) and row.step < max(steps.values(), default=0)):
            return True
        keys = [key for key in row.metrics if not key.startswith(SYSTEM)]
        if any(row.step <= steps.get(k, -1) for k in (["objective"] if row.is_result else keys)):
            return True
        steps |= dict.fromkeys(keys, row.step)
    return False


def _append(mirrored: MirroredRun, rows: list[tuple[Row, int]]) -> None:
    cursor, batch = mirrored.cursor, []
    for count, (row, offset) in enumerate(rows, 1):
        cursor.offset, cursor.attempt = offset, row.attempt
        for key, value in row.metrics.items():
            if row.step > cursor.steps.get(key, -1):
                cursor.steps[key] = row.step
                batch.append(Metric(key, value, _stamp(row.time), row.step))
        if batch and (len(batch) >= METRICS_A_CALL or count == len(rows)):
            mirrored.client.log_batch(mirrored.id, metrics=batch)
            batch = []
            cursor.save(mirrored.run)


def _reconcile(mirrored: MirroredRun) -> None:
    """Compare all that the store has with the file. Values that others logged are left alone."""
    client, cursor, rows = mirrored.client, mirrored.cursor, _read(mirrored.run, 0)
    ours = defaultdict(set)
    for row, _ in rows:
        for key, value in row.metrics.items():
            ours[key].add((row.step, value))
    in_store, file = client.get_run(mirrored.id).data.metrics, sqlite_file()
    has_ended = next((row.is_result for row, _ in reversed(rows) if _is_progress(row)), False)
    missing: list[Metric] = []
    for key, kept in History(row for row, _ in rows).curves.items():
        history = client.get_metric_history(mirrored.id, key) if key in in_store else []
        sent = sorted(history, key=lambda metric: (metric.step, metric.timestamp))
        last = {metric.step: metric for metric in sent}
        lost = [m for m in sent if (m.step, m.value) in ours[key] and not _is_kept(m, kept, last)]
        if lost and file:
            delete_points(file, mirrored.id, key, [(m.step, m.timestamp, m.value) for m in lost])
        elif lost and kept and has_ended and lost[-1].step > max(kept):
            # A server deletes nothing, and shows a run by the value at its highest step.
            kept = kept | {lost[-1].step: kept[max(kept)]}
        missing += _missing(key, kept, last)
        cursor.steps[key] = max([*kept, *(m.step for m in lost if not file)], default=-1)
    for start in range(0, len(missing), METRICS_A_CALL):
        client.log_batch(mirrored.id, metrics=missing[start : start + METRICS_A_CALL])
    cursor.attempt, cursor.offset = (rows[-1][0].attempt, rows[-1][1]) if rows else (0, 0)
    cursor.save(mirrored.run)


def _is_progress(row: Row) -> bool:
    return row.is_training or row.is_result


def _is_kept(metric: Metric, kept: dict[int, Point], last: dict[int, Metric]) -> bool:
    point = kept.get(metric.step)
    return point is not None and point.value == metric.value and last[metric.step] is metric


def _missing(key: str, kept: dict[int, Point], last: dict[int, Metric]) -> list[Metric]:
    """Of two values at one step the later counts, even if the next machine's clock is behind."""
    missing = []
    for step, point in kept.items():
        if step not in last or last[step].value != point.value:
            earliest = last[step].timestamp + 1 if step in last else 0
            missing.append(Metric(key, point.value, max(_stamp(point.time), earliest), step))
    return missing


def _stamp(seconds: float) -> int:
    return int(seconds * 1000)
