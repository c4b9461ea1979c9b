"""Where a run trains: `submit()`, and a launcher for each kind of place."""
