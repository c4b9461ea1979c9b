"""Runs whose supervisor works elsewhere: sending them there, and following them from here."""
