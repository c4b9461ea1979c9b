"""The process that trains: `python -m trainshed.worker RUN_DIR`. It knows no Hydra or MLflow."""
