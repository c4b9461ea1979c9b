"""Training: the one update, checkpoints and exact resume. It knows no workload."""

from trainshed.engine.deferring import defer_torchmetrics

defer_torchmetrics()  # before any module here imports Lightning
