"""`supervise()`: claim a run, start its worker, watch it and stop it."""
