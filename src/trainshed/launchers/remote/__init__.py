"""Remote runs, whose supervisor works elsewhere: sending them, and following them from here."""
