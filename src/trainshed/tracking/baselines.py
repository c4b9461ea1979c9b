"""A result's baselines, as one table. As metrics, each of their figures would get a chart."""

import csv
import io

from trainshed.evaluation.results import StoredResult
from trainshed.files.spreadsheets import escape_formula
from trainshed.runs.paths import short_digest
from trainshed.tracking.client import MirroredRun

TABLE = "baselines.csv"


def send_baselines(mirrored: MirroredRun) -> None:
    """The model's test figures are the first row."""
    if not ((result := StoredResult.read(mirrored.run)) and result.baselines):
        return
    rows = [(result.model, result.on("test")), *result.baselines.items()]
    keys = [*dict.fromkeys(key for _, figures in rows for key in figures)]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["model", *(escape_formula(key.removeprefix("test/")) for key in keys)])
    writer.writerows([escape_formula(name), *map(figures.get, keys)] for name, figures in rows)
    if mirrored.cursor.files.get(TABLE) != (digest := short_digest(text.getvalue())):
        mirrored.client.log_text(mirrored.id, text.getvalue(), TABLE)
        mirrored.cursor.files[TABLE] = digest
