"""What MLflow's client cannot do, done in its SQLite file. No other module knows its tables."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

# Each table and column in which MLflow keeps an absolute location of artifacts.
_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("trace_tags", "value"),
)
_LATEST = """
    INSERT INTO latest_metrics (key, value, timestamp, step, is_nan, run_uuid)
    SELECT key, value, timestamp, step, is_nan, run_uuid FROM metrics
    WHERE run_uuid = ? AND key = ? ORDER BY step DESC, timestamp DESC, value DESC LIMIT 1
"""


@contextmanager
def transaction(file: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True)) as database, database:
        yield database


def artifact_roots(database: sqlite3.Connection) -> set[str]:
    return {root for (root,) in database.execute("SELECT artifact_location FROM experiments")}


def artifact_folders(database: sqlite3.Connection, root: str) -> list[str]:
    """Those of the runs and logged models under `root`, relative to it."""
    both = "SELECT artifact_uri FROM runs UNION SELECT artifact_location FROM logged_models"
    found = (uri for (uri,) in database.execute(both) if uri and uri.startswith(f"{root}/"))
    return [uri.removeprefix(f"{root}/") for uri in found]


def replace_root(database: sqlite3.Connection, old: str, new: str) -> None:
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    for table, column in _LOCATIONS:
        if table in tables:
            database.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                {"old": old, "new": new},
            )


def delete_points(
    database: sqlite3.Connection, run_id: str, key: str, points: Iterable[tuple[int, int, float]]
) -> None:
    """Each point is a step, a timestamp and a value."""
    database.executemany(
        "DELETE FROM metrics "
        "WHERE run_uuid = ? AND key = ? AND step = ? AND timestamp = ? AND value = ?",
        [(run_id, key, *point) for point in points],
    )
    database.execute("DELETE FROM latest_metrics WHERE run_uuid = ? AND key = ?", (run_id, key))
    database.execute(_LATEST, (run_id, key))
