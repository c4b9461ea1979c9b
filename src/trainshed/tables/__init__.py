"""Reading the tables that people really have, and their times."""
