"""Reading the files that people really have."""

from trainshed.tables.files import content_key, redact
from trainshed.tables.table import read_table

__all__ = ["content_key", "read_table", "redact"]
