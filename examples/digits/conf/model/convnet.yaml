# Two convolutions and a linear layer.
_target_: digits.Classifier
net:
  _target_: digits.ConvNet
  channels: 16  # of the first convolution
  dropout: 0.2  # before the last layer
optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
  lr: 3.0e-3  # learning rate
scheduler:
  _target_: torch.optim.lr_scheduler.ReduceLROnPlateau
  _partial_: true
  patience: 2  # epochs without a lower val/loss before the rate is cut
search_space:
  - model.optimizer.lr=tag(log,interval(3e-4,3e-2))
  - model.net.dropout=interval(0,0.5)
