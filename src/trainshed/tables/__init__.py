"""Reading the files that people really have."""

from trainshed.tables.files import content_key

__all__ = ["content_key"]
