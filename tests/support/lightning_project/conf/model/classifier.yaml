_target_: tests.support.lightning_project.modules.Classifier
name: mine  # an argument, though our own models have such a key
net:
  _target_: tests.support.lightning_project.modules.Net
  width: 8
optimizer:
  _target_: torch.optim.Adam
  _partial_: true
  lr: 0.05
  betas: [0.9, 0.99]
schedule: plateau
