"""The mirror of run directories in MLflow."""
