"""Reading the tables that people really have, and their times."""

from trainshed.files.find import content_key  # noqa  # MOVED

from trainshed.tables.table import read_table  # noqa  # MOVED
