"""What every reader and writer of files shares. It imports no polars."""
