"""Train on whatever hardware is at hand, never lose the run, and get an honest verdict."""
