# Print the layers and their sizes before training.
model_summary:
  _target_: lightning.pytorch.callbacks.RichModelSummary
  max_depth: 2  # levels of nested layers to show; -1 shows all
