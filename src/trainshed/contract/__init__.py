"""The interfaces between the harness and what it runs. Nothing here imports torch."""
