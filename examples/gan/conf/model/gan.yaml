# @package _global_
# A GAN of two perceptrons, with its own loaders.
epochs: 100
monitor:
  metric: val/energy_distance

model:
  _target_: gan.Gan
  latent: 16  # numbers of noise for each image
  width: 128  # hidden units of both networks
  lr: 1.0e-3  # learning rate of both
  batch_size: 64  # images for each device
