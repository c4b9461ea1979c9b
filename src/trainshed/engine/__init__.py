"""Training: the one update, checkpoints and exact resume. It knows no workload and no cluster."""
