"""The run directory: its format, status and lock."""
