# A small classifier.
_target_: project.Classifier
classes: ${data.classes}
net:
  _target_: project.Net
  width: 64  # hidden units
  classes: ${data.classes}
optimizer:
  _target_: torch.optim.Adam
  _partial_: true
  lr: 1.0e-2  # learning rate
