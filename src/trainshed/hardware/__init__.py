"""What a machine has, and what a profile makes of it."""
