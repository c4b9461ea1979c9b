"""HTML and plots, from a run directory."""
