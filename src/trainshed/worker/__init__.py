"""The process that trains: `python -m trainshed.worker RUN_DIR`.

It composes no config and never imports MLflow.
"""
